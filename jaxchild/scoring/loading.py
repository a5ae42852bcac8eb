"""Loading an ensemble's models when they are first needed, in groups of seeds that fit the memory."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxchild.models.ngram import CountedModel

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
            yield from map(stack.network_at, range(stack.seeds))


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
        groups, spares = self._even_groups(seeds) if seeds else [], defaultdict[int, list[Any]](list)
        for group in groups:
            other = self.apart()
            other._spares, other._width = spares, len(groups[0])
            yield group, other

    def groups(self, seeds: Sequence[Any]) -> Iterator[Group]:
        """Load these seeds, a group at a time."""
        for group in self._even_groups(seeds):
            # In the packed layout each seed is a stack of its own.
            wanted = [(seed,) for seed in group] if self._hardware.packed else [group]
            if len(set(chain(*self._held, group))) > self._most_seeds:
                self._held = {key: stack for key, stack in self._held.items() if key in wanted}
            stacks = list(map(self._stack, wanted))
            yield Group(group, stacks[0].network, stacks)

    def _stack(self, seeds: tuple[int, ...]) -> "Stack":
        import jax

        from jaxchild.scoring.stacks import Stack

        for held, stack in self._held.items():
            if seeds == held:
                return stack
            if len(seeds) == 1 and seeds[0] in held:
                return Stack.alone(stack.network_at(held.index(seeds[0])))
        # Groups are padded to the widest so far, so that they share their programs.
        self._width = max(self._width, len(seeds))
        width, loads = self._width if len(seeds) > 1 else 1, [partial(self._load, seed) for seed in seeds]
        # A padded stack takes the memory of a whole group, so it replaces any other.
        self._held = {} if width > 1 else self._held
        if self._hardware.packed:
            stack = Stack(jax.device_put(loads[0](), self._hardware.devices[0]), packed=True)
        else:
            stack = Stack.sharded(loads, self._hardware.devices, width)
        self._held[seeds], stack.spares = stack, self._spares[width]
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

        hardware, shapes = self._hardware, abstract_network(self.settings, self._words)
        return hardware.seeds_at_once or seeds_that_fit(shapes, hardware.devices, hardware.packed)
