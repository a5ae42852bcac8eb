"""Read a probabilistic grammar, and refuse one that cannot give questions."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from jaxchild.errors import InputError

AUXILIARY = "AUX"
SINGULAR, PLURAL = "_SG", "_PL"
# A rule's probabilities may miss 1 by this much, so that three times 0.33 is accepted.
_SUM_TOLERANCE = 0.0101
# Makes an error from a symbol and the problem with its rule.
Refuse = Callable[[str, str], InputError]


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
        return {symbol: [*accumulate(each.probability for each in own)] for symbol, own in self.rules.items()}


@cache
def family(symbol: str) -> str:
    """Return a symbol without its suffix: `RC` for `RC_SG`."""
    return symbol.partition("_")[0]


def parse_grammar(text: str, source: str) -> Grammar:
    """Parse rules in NLTK's notation. `source` is the file's name, for messages."""
    from nltk.grammar import read_grammar, standard_nonterm_parser

    def refuse(symbol: str, problem: str) -> InputError:
        rule = re.compile(rf"\s*{re.escape(symbol)}\s*->")
        line = next((number for number, line in enumerate(text.split("\n"), 1) if rule.match(line)), 1)
        return InputError(f"{source}:{line}: the rule for {symbol} {problem}")

    try:
        start, productions = read_grammar(text, standard_nonterm_parser, probabilistic=True)
    except ValueError as error:
        problem = " ".join(str(error).split())
        raise InputError(f"{source}: {problem}. Write rules such as: NP -> DET N [1.0]") from None
    rules = defaultdict(list)
    for production in productions:
        symbol, parts = str(production.lhs()), production.rhs()
        words = [part for part in parts if isinstance(part, str)]
        if not parts or (words and (len(parts) > 1 or words[0].split() != words)):
            raise refuse(symbol, "has an alternative that is neither one word nor a row of symbols.")
        word, symbols = (words[0], ()) if words else (None, tuple(map(str, parts)))
        rules[symbol].append(Choice(word, symbols, production.prob()))
    grammar = Grammar(text, str(start), dict(rules))
    if grammar.start not in rules:
        raise InputError(f"{source}: the start symbol {grammar.start} has no rule. Add one.")
    for check in (_check_rules, _check_it_ends, _check_predicates):
        check(grammar, refuse)
    return grammar


def _check_rules(grammar: Grammar, refuse: Refuse) -> None:
    for symbol, choices in grammar.rules.items():
        total = sum(choice.probability for choice in choices)
        if abs(total - 1) > _SUM_TOLERANCE:
            raise refuse(symbol, f"has probabilities that sum to {total:g}. Make them sum to 1.")
        if not all(choice.probability for choice in choices):
            raise refuse(symbol, "has an alternative with no probability. Give it one, or delete it.")
        if unknown := [part for choice in choices for part in choice.symbols if part not in grammar.rules]:
            raise refuse(symbol, f"uses {unknown[0]}, which has no rule. Add one, or put a word in quotes.")


def _check_it_ends(grammar: Grammar, refuse: Refuse) -> None:
    """Sentences have a finite mean length only if each symbol recurs in itself under once on average."""
    symbols = list(grammar.rules)
    offspring = np.zeros((len(symbols), len(symbols)))
    for row, choices in enumerate(grammar.rules.values()):
        total = sum(choice.probability for choice in choices)
        for choice in choices:
            for part in choice.symbols:
                offspring[row, symbols.index(part)] += choice.probability / total
    if np.abs(np.linalg.eigvals(offspring)).max() > 1 - 1e-9:
        # The symbol that returns to itself most often, over paths of any length up to a whole cycle.
        returns = sum(np.linalg.matrix_power(offspring, power) for power in range(1, len(symbols) + 1))
        symbol = symbols[int(np.diag(returns).argmax())]
        raise refuse(symbol, "leads back to itself so often that a sentence may never end. Make that rarer.")


def _check_predicates(grammar: Grammar, refuse: Refuse) -> None:
    """Check that every predicate starts with an auxiliary, or with a verb whose bare form is known."""
    if any(len(choice.symbols) != 2 for choice in grammar.rules[grammar.start]):
        raise refuse(grammar.start, "must have two symbols in each alternative: a subject and a predicate.")
    openers = list(dict.fromkeys(choice.symbols[1] for choice in grammar.rules[grammar.start]))
    for symbol in openers:
        openers += {choice.symbols[0] for choice in grammar.rules[symbol] if choice.symbols} - set(openers)
        words = grammar.words(symbol)
        if not words or family(symbol) == AUXILIARY or symbol.endswith(PLURAL):
            continue
        if not symbol.endswith(SINGULAR):
            raise refuse(symbol, f"starts a predicate, so its name must be {AUXILIARY} or end in _SG or _PL.")
        bare = symbol.removesuffix(SINGULAR) + PLURAL
        if len(grammar.words(bare)) != (count := len(words)):
            raise refuse(symbol, f"has {count} verbs, so {bare} must list their {count} bare forms in order.")
