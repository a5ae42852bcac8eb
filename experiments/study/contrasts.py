"""Which pairs of conditions the `contrasts` of a study file stand for."""

from collections.abc import Container, Sequence
from itertools import combinations, product

from experiments.study.spec import Condition
from jaxchild.errors import InputError, unknown_name


def named_contrasts(
    asked: Sequence[Sequence[str]], conditions: Sequence[Condition], left_out: Container[str]
) -> list[tuple[str, str]]:
    """A name is a condition's, or a table's, which stands for all its conditions.

    Two tables are matched on the factors that they share, such as the child. A table against itself gives
    every pair of its conditions.
    """
    found: dict[frozenset[str], tuple[str, str]] = {}
    for names in asked:
        if any(name in left_out for name in names):
            continue
        first, second = (_called(name, conditions) for name in names)
        pairs = list(combinations(first, 2) if names[0] == names[1] else product(first, second))
        if names[0] != names[1] and all(each.table in names for each in (*first, *second)):
            pairs = [pair for pair in pairs if _agree(*pair)]
        if not (kept := [(one.name, other.name) for one, other in pairs if one is not other]):
            raise InputError(
                f"The contrast of '{names[0]}' with '{names[1]}' has no two conditions to compare. "
                f"Choose from: {', '.join(each.name for each in conditions)}."
            )
        for pair in kept:
            found.setdefault(frozenset(pair), pair)
    return list(found.values())


def _called(name: str, conditions: Sequence[Condition]) -> list[Condition]:
    found = [each for each in conditions if name in (each.name, each.table)]
    if not found:
        known = {label for each in conditions for label in (each.name, each.table)}
        raise unknown_name("condition to contrast", name, known)
    return found


def _agree(one: Condition, other: Condition) -> bool:
    return all(one.factors[key] == other.factors[key] for key in one.factors.keys() & other.factors.keys())
