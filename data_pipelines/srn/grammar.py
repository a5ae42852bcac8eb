"""Read a probabilistic grammar, and refuse one that cannot give questions."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import nltk
import numpy as np

from jaxchild.data.text import read_text
from jaxchild.errors import InputError

AUXILIARY, RELATIVE_CLAUSE, PREPOSITIONAL_PHRASE = "AUX", "RC", "PP"
SINGULAR, PLURAL = "_SG", "_PL"
# Three times 0.33 will do, as it does for NLTK.
_SUM_TOLERANCE = 0.0101


class Choice(NamedTuple):
    """One alternative of a rule: a word, or symbols."""

    word: str | None
    symbols: tuple[str, ...]
    probability: float


@dataclass(frozen=True)
class Grammar:
    text: str
    start: str
    rules: Mapping[str, list[Choice]]

    def words(self, symbol: str) -> list[str]:
        return [choice.word for choice in self.rules.get(symbol, []) if choice.word]

    def bare_form(self, symbol: str, verb: str) -> str:
        return self.words(symbol.removesuffix(SINGULAR) + PLURAL)[self.words(symbol).index(verb)]

    def choose(self, symbol: str, uniform: float) -> Choice:
        """The alternative that a number from 0 up to 1 falls on."""
        ends = self._cumulative[symbol]
        return self.rules[symbol][bisect(ends, uniform * ends[-1], hi=len(ends) - 1)]

    @cached_property
    def _cumulative(self) -> dict[str, list[float]]:
        return {
            symbol: list(accumulate(each.probability for each in own)) for symbol, own in self.rules.items()
        }

    @cached_property
    def parser(self) -> nltk.ChartParser:
        productions = [
            nltk.Production(
                nltk.Nonterminal(symbol), [word] if word else list(map(nltk.Nonterminal, symbols))
            )
            for symbol, choices in self.rules.items()
            for word, symbols, _ in choices
        ]
        return nltk.LeftCornerChartParser(nltk.CFG(nltk.Nonterminal(self.start), productions))


@cache
def family(symbol: str) -> str:
    """`RC` for `RC_SG`."""
    return symbol.partition("_")[0]


def read_grammar(path: Path) -> Grammar:
    return parse_grammar(read_text(path), str(path))


def parse_grammar(text: str, source: str) -> Grammar:
    def refuse(symbol: str, problem: str) -> InputError:
        rule = re.compile(rf"\s*{re.escape(symbol)}\s*->")
        line = next((number for number, line in enumerate(text.split("\n"), 1) if rule.match(line)), 1)
        return InputError(f"{source}:{line}: the rule for {symbol} {problem}")

    try:
        start, productions = nltk.grammar.read_grammar(
            text, nltk.grammar.standard_nonterm_parser, probabilistic=True
        )
    except ValueError as error:
        raise InputError(
            f"{source}: {' '.join(str(error).split())}. Write rules such as: NP -> DET N [1.0]"
        ) from None
    rules = defaultdict(list)
    for production in productions:
        symbol, parts = str(production.lhs()), production.rhs()
        words = [part for part in parts if isinstance(part, str)]
        if not parts or (words and (len(parts) > 1 or words[0].split() != words)):
            raise refuse(symbol, "has an alternative that is neither one word nor a row of symbols.")
        choice = Choice(
            words[0] if words else None, () if words else tuple(map(str, parts)), production.prob()
        )
        rules[symbol].append(choice)
    grammar = Grammar(text, str(start), dict(rules))
    if grammar.start not in rules:
        raise InputError(f"{source}: the start symbol {grammar.start} has no rule. Add one.")
    for check in (_check_rules, _check_it_ends, _check_predicates):
        check(grammar, refuse)
    return grammar


Refuse = Callable[[str, str], InputError]


def _check_rules(grammar: Grammar, refuse: Refuse) -> None:
    for symbol, choices in grammar.rules.items():
        total = sum(choice.probability for choice in choices)
        if abs(total - 1) > _SUM_TOLERANCE:
            raise refuse(symbol, f"has probabilities that sum to {total:g}. Make them sum to 1.")
        if not all(choice.probability for choice in choices):
            raise refuse(symbol, "has an alternative with no probability. Give it one, or delete it.")
        for part in (part for choice in choices for part in choice.symbols if part not in grammar.rules):
            raise refuse(symbol, f"uses {part}, which has no rule. Add one, or put quotes around a word.")


def _check_it_ends(grammar: Grammar, refuse: Refuse) -> None:
    """A derivation ends, with a finite mean length, only if each symbol begets less than one of itself."""
    symbols = list(grammar.rules)
    offspring = np.zeros((len(symbols), len(symbols)))
    for row, choices in enumerate(grammar.rules.values()):
        for choice in choices:
            for part in choice.symbols:
                offspring[row, symbols.index(part)] += choice.probability / sum(
                    c.probability for c in choices
                )
    if np.abs(np.linalg.eigvals(offspring)).max() > 1 - 1e-9:
        # The symbol that returns to itself most often, over paths of any length up to a whole cycle.
        returns = sum(np.linalg.matrix_power(offspring, power) for power in range(1, len(symbols) + 1))
        raise refuse(
            symbols[int(np.diag(returns).argmax())],
            "leads back to itself so often that a sentence may never end. Make its recursive alternatives "
            "rarer.",
        )


def _check_predicates(grammar: Grammar, refuse: Refuse) -> None:
    if any(len(choice.symbols) != 2 for choice in grammar.rules[grammar.start]):
        raise refuse(grammar.start, "must have two symbols in each alternative: a subject and a predicate.")
    openers = list(dict.fromkeys(choice.symbols[1] for choice in grammar.rules[grammar.start]))
    for symbol in openers:
        openers += {choice.symbols[0] for choice in grammar.rules[symbol] if choice.symbols} - set(openers)
        words = grammar.words(symbol)
        if not words or family(symbol) == AUXILIARY or symbol.endswith(PLURAL):
            continue
        if not symbol.endswith(SINGULAR):
            raise refuse(
                symbol, f"starts a predicate, so its name must be {AUXILIARY}, or end in _SG or _PL."
            )
        bare = symbol.removesuffix(SINGULAR) + PLURAL
        if len(grammar.words(bare)) != len(words):
            raise refuse(
                symbol,
                f"has {len(words)} verbs, so {bare} must list their {len(words)} bare forms, in order.",
            )
