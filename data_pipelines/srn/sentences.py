"""Sentences of a grammar, each with the question that its tree gives."""

import random
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from data_pipelines.srn.grammar import AUXILIARY, SINGULAR, Grammar, family

Words = tuple[str, ...]
RELATIVE_CLAUSE, PREPOSITIONAL_PHRASE = "RC", "PP"
DO_SUPPORT = ("do", "does")


class Sentence(NamedTuple):
    words: Words
    symbols: Words  # the symbol above each word
    openings: tuple[tuple[str, int], ...]  # each phrase's family, and the place of its first word
    subject_words: int

    def first(self, phrase: str) -> int | None:
        return next((place for name, place in self.openings if name == phrase), None)

    def subject_holds(self, phrase: str) -> bool:
        return any(name == phrase and place < self.subject_words for name, place in self.openings)

    @property
    def kind(self) -> str:
        """What the subject holds, at any depth. A relative clause outranks a prepositional phrase."""
        if self.subject_holds(RELATIVE_CLAUSE):
            return "rc_subject"
        return "pp_subject" if self.subject_holds(PREPOSITIONAL_PHRASE) else "simple_subject"

    def question(self, grammar: Grammar) -> Words:
        subject, (first, *rest) = self.words[: self.subject_words], self.words[self.subject_words :]
        symbol = self.symbols[self.subject_words]
        if family(symbol) == AUXILIARY:
            return (first, *subject, *rest)
        if symbol.endswith(SINGULAR):
            return ("does", *subject, grammar.bare_form(symbol, first), *rest)
        return ("do", *subject, first, *rest)


def sample(grammar: Grammar, draws: random.Random, max_words: int) -> Sentence | None:
    """One derivation, or None if it grew too long."""
    words: list[str] = []
    symbols, openings, ends = [], [], []
    for half in grammar.choose(grammar.start, draws.random()).symbols:
        pending = [half]
        while pending:
            if len(words) + len(pending) > max_words:
                return None
            choice = grammar.choose(symbol := pending.pop(), draws.random())
            if choice.word:
                words.append(choice.word)
                symbols.append(symbol)
            else:
                openings.append((family(symbol), len(words)))
                pending += reversed(choice.symbols)
        ends.append(len(words))
    return Sentence(tuple(words), tuple(symbols), tuple(openings), ends[0])


def sentence_typer(grammar: Grammar) -> Callable[[Words], str]:
    """A function that names what a row of words is, such as `question, pp_subject` or `ungrammatical`."""
    from nltk import CFG, LeftCornerChartParser, Nonterminal, Production

    productions = [
        Production(Nonterminal(symbol), [word] if word else list(map(Nonterminal, symbols)))
        for symbol, choices in grammar.rules.items()
        for word, symbols, _ in choices
    ]
    parser = LeftCornerChartParser(CFG(Nonterminal(grammar.start), productions))
    entries = [(symbol, word) for symbol in grammar.rules for word in grammar.words(symbol)]
    lexicon = {word for _, word in entries}
    auxiliaries = {word for symbol, word in entries if family(symbol) == AUXILIARY}
    singular_of = {
        grammar.bare_form(symbol, verb): verb
        for symbol, verb in entries
        if symbol.endswith(SINGULAR) and len(grammar.words(symbol)) == len(grammar.words(symbol[:-3] + "_PL"))
    }

    def parses(words: Sequence[str]) -> Iterator[Sentence]:
        if words and lexicon.issuperset(words):
            yield from map(_from_tree, parser.parse(words))

    def declaratives_behind(question: Words) -> Iterator[Words]:
        first, rest = question[0], question[1:]
        if first == "do":
            yield rest
        for place, word in enumerate(rest):
            if first == "does" and word in singular_of:
                yield (*rest[:place], singular_of[word], *rest[place + 1 :])
            if first in auxiliaries and place:
                yield (*rest[:place], first, *rest[place:])

    @cache
    def name(words: Words) -> str:
        if sentence := next(parses(words), None):
            return f"declarative, {sentence.kind}"
        for declarative in declaratives_behind(words) if words else ():
            for sentence in parses(declarative):
                if sentence.question(grammar) == words:
                    return f"question, {sentence.kind}"
        return "ungrammatical"

    return name


def _from_tree(tree: Any) -> Sentence:
    leaves = [tree.leaf_treeposition(place) for place in range(len(tree.leaves()))]
    phrases = [path for path in tree.treepositions() if path and path not in leaves]
    starts = [next(i for i, leaf in enumerate(leaves) if leaf[: len(path)] == path) for path in phrases]
    openings = tuple((family(tree[path].label()), start) for path, start in zip(phrases, starts, strict=True))
    words, symbols = zip(*tree.pos(), strict=True)
    return Sentence(words, symbols, openings, len(tree[0].leaves()))
