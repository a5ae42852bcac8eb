"""Loading an ensemble's models when they are first needed, in groups of seeds that fit the memory."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxchild.models.counted import CountedModel

if TYPE_CHECKING:
    from jaxchild.scoring.stacks import Stack


class Group(NamedTuple):
    """Models that are in memory together. An n-gram is `model` itself, and has no `stacks`.

    For networks, `model` is one of the stacks' networks, and says what they all are and can take.
    """

    rows: tuple[Any, ...]
    model: Any
    stacks: Sequence["Stack"]

    def networks(self) -> Iterator[Any]:
        """Yield each row's model by itself."""
        if not self.stacks:
            yield self.model
        for stack in self.stacks:
            yield from stack.each_network()


class OneModel:
    """An n-gram, or one network on the device that already holds it."""

    def __init__(self, settings: Any, load: Callable[[], Any]) -> None:
        self.settings, self._load = settings, load

    def groups(self, rows: Sequence[Any]) -> Iterator[Group]:
        yield self._group._replace(rows=tuple(rows))

    @cached_property
    def _group(self) -> Group:
        model = self._load()
        if isinstance(model, CountedModel):
            return Group((), model, ())
        # Imported here and below, so that a run's results open without JAX.
        from jaxchild.scoring.stacks import Stack

        return Group((), model, [Stack.alone(model)])


class SeedNetworks:
    """A network for each seed. The group that was loaded last stays in memory as long as this object does.

    Args:
        settings: the `model.` settings.
        words: the size of the vocabulary.
        load: gives a seed's network.
        hardware: gives the `Hardware` to score on. It is not called until a network is needed.
    """

    def __init__(
        self, settings: Any, words: int, load: Callable[[int], Any], hardware: Callable[[], Any]
    ) -> None:
        self.settings, self._words, self._load, self._choose_hardware = settings, words, load, hardware
        self._held: dict[tuple[int, ...], Stack] = {}
        # Idle workspaces, by the width of the stacks that can use them.
        self._spares: dict[int, list[Any]] = defaultdict(list)
        self._width = 0

    def apart(self) -> "SeedNetworks":
        """Return a copy that holds its own weights and workspaces, and frees them when it is dropped."""
        other = copy(self)
        other._held, other._spares = {}, defaultdict(list)
        return other

    def split(self, seeds: Sequence[int]) -> Iterator[tuple[tuple[int, ...], "SeedNetworks"]]:
        """Yield groups of seeds that fit the memory, each with a copy to hold its weights."""
        groups, spares = self._even_groups(seeds), defaultdict[int, list[Any]](list)
        for group in groups:
            other = self.apart()
            other._spares, other._width = spares, len(groups[0])
            yield group, other

    def groups(self, seeds: Sequence[Any]) -> Iterator[Group]:
        """Load these seeds, a group at a time."""
        groups = self._even_groups(seeds)
        for group in groups:
            if self._hardware.packed:
                stacks = self._packed(group)
            else:
                stacks = [self._padded(group, max(self._width, len(groups[0])))]
            yield Group(group, stacks[0].network, stacks)

    def _packed(self, seeds: tuple[int, ...]) -> list["Stack"]:
        wanted = [(seed,) for seed in seeds]
        if len({*self._held, *wanted}) > self._most_seeds:
            self._held = {key: stack for key, stack in self._held.items() if key in wanted}
        self._held |= {key: self._stack(key, 1) for key in wanted if key not in self._held}
        return [self._held[key] for key in wanted]

    def _padded(self, seeds: tuple[int, ...], width: int) -> "Stack":
        from jaxchild.scoring.stacks import Stack

        for held, stack in self._held.items():
            if seeds == held:
                return stack
            if len(seeds) == 1 and seeds[0] in held:
                return Stack.alone(stack.network_at(held.index(seeds[0])))
        self._held = {seeds: self._stack(seeds, width if len(seeds) > 1 else 1)}
        return self._held[seeds]

    def _stack(self, seeds: tuple[int, ...], width: int) -> "Stack":
        from jaxchild.scoring.stacks import stack_of

        loads = [partial(self._load, seed) for seed in seeds]
        stack = stack_of(loads, self._hardware.devices, self._hardware.packed, width)
        stack.spares = self._spares[width]
        return stack

    def _even_groups(self, seeds: Sequence[int]) -> list[tuple[int, ...]]:
        """The groups are as even as can be, since the last is padded to the size of the first."""
        size = math.ceil(len(seeds) / math.ceil(len(seeds) / self._most_seeds))
        return [tuple(seeds[start : start + size]) for start in range(0, len(seeds), size)]

    @cached_property
    def _hardware(self) -> Any:
        return self._choose_hardware()

    @cached_property
    def _most_seeds(self) -> int:
        from jaxchild.models.network import abstract_network
        from jaxchild.scoring.stacks import seeds_that_fit

        hardware = self._hardware
        shapes = abstract_network(self.settings, self._words)
        return hardware.seeds_at_once or seeds_that_fit(shapes, hardware.devices, hardware.packed)
