"""SyntaxGym's predictions, such as `(6;%match%) < (6;%mismatch%)`. They are parsed, never run as code."""

import re
from collections.abc import Callable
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
# Precedence, loosest first. Within a level operators go from left to right: & binds no tighter than |.
_LEVELS = ("&|", "<>=", "+-")
_CLOSING = {"(": ")", "[": "]"}
_TOKEN = re.compile(
    r"\((?P<region>[^;()\[\]]++);\s*+(?:%(?P<quoted>[^%]++)%\s*+|(?P<bare>[^%()]++))\)"
    r"|(?P<number>(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?)|\S"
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
                right = stack.pop()
                stack.append(_OPERATIONS[step](stack.pop(), right))
            else:
                stack.append(surprisal(step) if isinstance(step, Reference) else np.asarray(step))
        return stack.pop()


def parse_formula(text: str) -> Formula:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"A formula is longer than {MAX_CHARACTERS:,} characters, the limit. Split it.")
    parser = _Parser(text)
    is_truth = parser.expression(level=0, depth=0)
    if parser.next_text:
        raise parser.error("an operator (+ - < > = & |)")
    formula = Formula(text, tuple(parser.steps))
    if not is_truth or not formula.references:
        raise InputError(f"The formula '{text}' compares no regions. Write one like (2;%a%) < (2;%b%).")
    return formula


class _Parser:
    """Recursive descent. Each rule returns whether it read a truth value, as opposed to a number."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = list(_TOKEN.finditer(text))[::-1]
        self.steps: list[Reference | float | str] = []

    @property
    def next_text(self) -> str:
        return self._tokens[-1][0] if self._tokens else ""

    def error(self, expected: str) -> InputError:
        found = (
            f"'{self.next_text}' at character {self._tokens[-1].start() + 1}" if self._tokens else "its end"
        )
        return InputError(f"The formula '{self._text}' has {found} where it needs {expected}.")

    def expression(self, level: int, depth: int) -> bool:
        if level == len(_LEVELS):
            return self._operand(depth)
        is_truth = self.expression(level + 1, depth)
        while len(self.next_text) == 1 and self.next_text in _LEVELS[level]:
            operator = self._tokens.pop()[0]
            if {is_truth, self.expression(level + 1, depth)} != {operator in "&|"}:
                needs = "a comparison" if operator in "&|" else "a surprisal or a number"
                raise InputError(f"In the formula '{self._text}', {operator} needs {needs} on each side.")
            self.steps.append(operator)
            is_truth = operator not in "+-"
        return is_truth

    def _operand(self, depth: int) -> bool:
        if depth > MAX_NESTING:
            raise InputError(f"A formula is nested more than {MAX_NESTING} levels deep, the limit.")
        if self.next_text == "-":
            self._tokens.pop()
            self.steps.append(0.0)
            if self._operand(depth + 1):
                raise InputError(f"In the formula '{self._text}', - needs a surprisal or a number.")
            self.steps.append("-")
            return False
        if closing := _CLOSING.get(self.next_text):
            self._tokens.pop()
            is_truth = self.expression(0, depth + 1)
            if self.next_text != closing:
                raise self.error(f"'{closing}'")
            self._tokens.pop()
            return is_truth
        if not self._tokens or not self._tokens[-1].lastgroup:
            raise self.error("a number, or a region such as (2;%condition%)")
        token = self._tokens.pop()
        if token["number"]:
            self.steps.append(float(token["number"]))
        else:
            self.steps.append(Reference(token["region"].strip(), (token["quoted"] or token["bare"]).strip()))
        return False
