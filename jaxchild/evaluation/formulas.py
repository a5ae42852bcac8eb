"""SyntaxGym's predictions, such as `(6;%match%) < (6;%mismatch%)`. They are parsed, never run as code."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from jaxchild.errors import InputError

MAX_NESTING = 50
MAX_CHARACTERS = 10_000
# Surprisals closer than this many bits are a tie: they differ only by rounding.
_TIE = 1e-5

_OPERATIONS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "+": np.add,
    "-": np.subtract,
    "<": lambda left, right: left < right - _TIE,
    ">": lambda left, right: left > right + _TIE,
    "=": lambda left, right: np.isclose(left, right, rtol=1e-5, atol=1e-3),
    "&": np.logical_and,
    "|": np.logical_or,
}
# Operators of equal precedence go from left to right, so & binds no tighter than |.
_PRECEDENCE = {"&": 1, "|": 1, "<": 2, ">": 2, "=": 2, "+": 3, "-": 3}
# A minus sign binds tightest of all, and no operator reaches out of its brackets.
_SIGN, _BRACKET = 4, 0
_CLOSING = {"(": ")", "[": "]"}
_TOKEN = re.compile(
    r"\((?P<region>[^;()\[\]]++);\s*+(?:%(?P<quoted>[^%]++)%\s*+|(?P<bare>[^%()]++))\)"
    r"|(?P<number>(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?)|\S|\Z"
)


class Reference(NamedTuple):
    """A region's number or name, or `*` for the whole sentence, in one condition."""

    region: str
    condition: str


@dataclass(frozen=True)
class Formula:
    """`steps` are the references, numbers and operators, in postfix order."""

    text: str
    steps: tuple[Reference | float | str, ...] = field(repr=False)

    @property
    def references(self) -> list[Reference]:
        return list(dict.fromkeys(step for step in self.steps if isinstance(step, Reference)))

    def holds(self, surprisal: Callable[[Reference], np.ndarray]) -> np.ndarray:
        """Whether the prediction holds for each item, given each reference's surprisal for each item."""
        stack: list[np.ndarray] = []
        for step in self.steps:
            if isinstance(step, str):
                right, left = stack.pop(), stack.pop()
                if any((side.dtype == bool) != (step in "&|") for side in (left, right)):
                    needs = "a comparison" if step in "&|" else "a surprisal or a number"
                    raise InputError(f"In the formula '{self.text}', {step} needs {needs} on each side.")
                stack.append(_OPERATIONS[step](left, right))
            else:
                stack.append(surprisal(step) if isinstance(step, Reference) else np.asarray(step))
        return stack.pop()


def parse_formula(text: str) -> Formula:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"A formula is longer than {MAX_CHARACTERS:,} characters, the limit. Split it.")
    formula = Formula(text, tuple(_postfix(text)))
    # A trial on zeros shows whether each operator gets what it needs, and whether the result is a verdict.
    if formula.holds(lambda _: np.zeros(1)).dtype != bool or not formula.references:
        raise InputError(f"The formula '{text}' compares no regions. Write one like (2;%a%) < (2;%b%).")
    return formula


def _postfix(text: str) -> Iterator[Reference | float | str]:
    """Reorder a formula by the shunting-yard method. Its end is an empty token, which closes it."""
    # Operators that wait for their right side and closing brackets that are due, each with its precedence.
    waiting, needs_operand = [(_BRACKET, "")], True
    for token in _TOKEN.finditer(text):
        symbol = token[0]
        if not needs_operand:
            while waiting[-1][0] >= _PRECEDENCE.get(symbol, 1):
                yield waiting.pop()[1]
            if needs_operand := symbol in _PRECEDENCE:
                waiting.append((_PRECEDENCE[symbol], symbol))
            elif symbol != (due := waiting.pop()[1]):
                raise _unexpected(token, f"'{due}'" if due else "an operator (+ - < > = & |)")
        elif token["number"]:
            yield float(symbol)
            needs_operand = False
        elif token["region"]:
            yield Reference(token["region"].strip(), (token["quoted"] or token["bare"]).strip())
            needs_operand = False
        elif symbol == "-":
            yield 0.0
            waiting.append((_SIGN, symbol))
        elif symbol in _CLOSING:
            waiting.append((_BRACKET, _CLOSING[symbol]))
        else:
            raise _unexpected(token, "a number, or a region such as (2;%condition%)")
        if sum(precedence in (_SIGN, _BRACKET) for precedence, _ in waiting[1:]) > MAX_NESTING:
            raise InputError(f"A formula is nested more than {MAX_NESTING} levels deep, the limit.")


def _unexpected(token: re.Match[str], expected: str) -> InputError:
    found = f"'{token[0]}' at character {token.start() + 1}" if token[0] else "its end"
    return InputError(f"The formula '{token.string}' has {found} where it needs {expected}.")
