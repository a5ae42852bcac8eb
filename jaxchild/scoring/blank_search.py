"""Score the words that may fill each blank, only as exactly as a judge needs, by the model's fastest way.

Pruning unlikely fillers takes many small steps that differ from seed to seed, which suits a CPU core with one
seed. An accelerator instead scores every filled sentence, in large batches that are the same for all seeds.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxchild.data.vocabulary import PAD
from jaxchild.evaluation.cloze import Chosen, Filling, Judge, judge_together
from jaxchild.models.contract import CausalModel
from jaxchild.models.network import Network, offers
from jaxchild.ops.compute import Compute
from jaxchild.ops.matmul import contract
from jaxchild.scoring.losses import batch_width, is_large, planned, within_reach
from jaxchild.scoring.model_inputs import BlankRows, Found, Rows, filled_up, to_width
from jaxchild.scoring.stacks import Stack, on_stacks
from jaxchild.scoring.tiles import PASTS, losses_after, next_losses, padded_width, reads_tiles, step_each
from jaxchild.scoring.workspace import FIRST_SLOT, Workspace, usual_slots

_SENTENCES_AT_ONCE = 20_000
_BLANKS_AT_ONCE, _WINDOWS_AT_ONCE = 128, 512
_PRUNED_AT_ONCE = 8
_TIME_TILE = 8
# The most entries in a table of fillers by words.
_LARGEST_TABLE = 2**24
# Ids are in order of frequency, so these few hold most of the probability.
_COMMON_WORDS = 384
_MOST_BRANCHED_BLANKS = 32
_PLANES = 8
_FILLERS_IN_A_TILE, _TILES_AT_ONCE = 128, 256
# A blank with fewer fillers than this has them scored exactly, which costs no more than bounding them.
_WORTH_BOUNDING = 32

Planes = tuple[Float[Array, "time blank plane hidden"], Float[Array, "time blank plane"]]


def search(stacks: Sequence[Stack], blanks: BlankRows, judge: Judge) -> Iterator[Found]:
    """Yield every seed's verdicts, on a few blanks at a time and in no set order."""
    first, by_length = stacks[0], np.argsort(blanks.lengths, kind="stable")
    can_prune = first.packed and first.network.is_a(CausalModel)
    large = is_large(first, int(blanks.lengths.sum()) * len(blanks.words))
    work: Callable[[Stack, BlankRows], list[list[Any]]]
    if offers(first.network, "blank_losses"):
        size = _BLANKS_AT_ONCE if first.network.reach is None else _WINDOWS_AT_ONCE
        work, parts = partial(_by_the_model, judge, size), blanks.in_parts(by_length, size)
    elif reads_tiles(first):
        by_rest = np.argsort(blanks.lengths - blanks.positions, kind="stable")
        work, parts = partial(_pruned, judge, _Tangents), blanks.in_parts(by_rest[::-1], PASTS)
    elif can_prune and offers(first.network, "step"):
        work, parts = partial(_pruned, judge, _Branches), _groups_that_fit(first, blanks)
    elif can_prune:
        whole = partial(_WholeSentences, large=large)
        work, parts = partial(_pruned, judge, whole), blanks.in_parts(by_length, _PRUNED_AT_ONCE)
    else:
        size = max(1, _SENTENCES_AT_ONCE // len(blanks.words) // -(-first.seeds // 64))
        work, parts = partial(_in_full, judge, large), blanks.in_parts(blanks.alike_together(), size)
    for part, by_stack in on_stacks(work, stacks, parts):
        yield part.numbers, [verdicts for by_seed in by_stack for verdicts in by_seed]


def _by_the_model(judge: Judge, batch_size: int, stack: Stack, blanks: BlankRows) -> list[list[Any]]:
    network, count = stack.network, len(blanks.ids)
    # A filler changes the losses within reach of it, and those depend on what is within reach of them.
    ids, positions = within_reach(blanks.ids, blanks.positions, network.reach and 2 * network.reach)
    width = ids.shape[1] + -ids.shape[1] % _TIME_TILE
    rows = filled_up(count, batch_size)
    given = (to_width(ids[rows], min(width, network.max_length or width)), positions[rows].astype(np.int32))
    size = min(len(blanks.words), max(1, _LARGEST_TABLE // network.output_layer().weight.shape[-2]))
    words = np.resize(blanks.words, (-(-len(blanks.words) // size), size))
    losses = np.concatenate(stack.fetch([stack.call("blank_losses", *given, own) for own in words]), axis=2)
    return blanks.verdicts(judge, losses[:, :count, : len(blanks.words)])


def _in_full(judge: Judge, large: bool, stack: Stack, blanks: BlankRows) -> list[list[Any]]:
    shape = (len(blanks.ids), len(blanks.words))
    sentences, places = blanks.filled(*np.indices(shape).reshape(2, -1))
    totals = np.zeros((stack.seeds, len(sentences.ids)))
    for part in planned(stack, sentences, large):
        totals[:, part.rows] = part.losses(stack) @ np.ones(np.size(sentences.ids, 1))
    return blanks.verdicts(judge, totals[:, places.reshape(shape)])


def _pruned(judge: Judge, way: Callable[..., Any], stack: Stack, blanks: BlankRows) -> list[list[Any]]:
    """`way` makes what holds the fillers' bounds, and tightens those that the judges ask for."""
    scored = way(stack, blanks)
    with getattr(scored, "workspace", nullcontext()):
        fillings = map(Filling, scored.losses, scored.exact)
        return [judge_together(list(map(judge, blanks.numbers, fillings)), scored.refine)]


class _WholeSentences:
    """For any causal network: a filler's own loss is its bound, until its whole sentence is scored."""

    def __init__(self, stack: Stack, blanks: BlankRows, large: bool) -> None:
        self._stack, self._blanks, self._large = stack, blanks, large
        rows = filled_up(len(blanks.ids), _PRUNED_AT_ONCE)
        tokens = to_width(blanks.ids[rows], batch_width(stack.network, blanks.lengths).max())
        images = None if blanks.images is None else blanks.images[rows]
        own = stack.get(_own_losses, tokens, blanks.positions[rows], images)
        self.losses = own[0, : len(blanks.ids)][:, blanks.words].astype(np.float64)
        self.exact = np.zeros(self.losses.shape, bool)

    def refine(self, blanks: Chosen, words: Chosen) -> None:
        sentences, places = self._blanks.filled(blanks, words)
        losses = np.zeros(sentences.ids.shape)
        for part in planned(self._stack, sentences, self._large):
            losses[part.rows] = part.losses(self._stack)[0]
        is_later = np.arange(sentences.ids.shape[-1]) > self._blanks.positions[blanks, None]
        self.losses[blanks, words] += (losses[places] * is_later).sum(axis=1)
        self.exact[blanks, words] = True


def _own_losses(network: Network, tokens: Array, positions: Array, images: Any) -> Float[Array, "blank word"]:
    return -jax.nn.log_softmax(network(tokens, images)[jnp.arange(len(tokens)), positions - 1])


class _Slots:
    """Numbers the prefixes. One that ends before the blank gets a slot, and any other one for each filler."""

    def __init__(self, fillers: int) -> None:
        self._fillers, self._firsts = fillers, dict[tuple[int, ...], int]()
        self.count = FIRST_SLOT

    def path(self, image: int, ids: Int[np.ndarray, " time"], position: int) -> list[int]:
        """Return the first slot of each prefix that predicts a token."""
        tokens = [image, *ids[ids != PAD].tolist()]
        tokens[1 + position] = PAD
        prefixes = [tuple(tokens[:end]) for end in range(2, len(tokens))]
        for time, prefix in enumerate(prefixes):
            if prefix not in self._firsts:
                self._firsts[prefix] = self.count
                self.count += self._fillers if time >= position else 1
        return [self._firsts[prefix] for prefix in prefixes]


def _groups_that_fit(stack: Stack, blanks: BlankRows) -> Iterator[BlankRows]:
    """Yield blanks to search together: as many as one workspace has room for, or else one."""
    group, slots, image = list[int](), _Slots(len(blanks.words)), blanks.image
    for row in blanks.alike_together():
        blank = (image[row], blanks.ids[row], blanks.positions[row])
        slots.path(*blank)
        if group and (slots.count > usual_slots(stack) or len(group) == _MOST_BRANCHED_BLANKS):
            yield blanks.only(np.array(group))
            group, slots = [], _Slots(len(blanks.words))
            slots.path(*blank)
        group.append(row)
    if group:
        yield blanks.only(np.array(group))


class _Branches:
    """Reads on from some blanks under many fillers, a token at a time, for one causal network.

    Each refinement reads one more token, and scores it against the common words alone. That leaves out part
    of the softmax's denominator, so it gives a lower bound on the loss. The last refinement adds the rare
    words at every step, which makes the loss exact. Blanks that begin alike share their states.

    `losses` and `exact` hold a `Filling` for each blank. At first, each loss is only that of the filler.
    """

    def __init__(self, stack: Stack, blanks: BlankRows) -> None:
        self._blanks, self._ends = blanks, blanks.lengths - 1
        shape, slots = (len(blanks.ids), len(blanks.words)), _Slots(len(blanks.words))
        self._firsts = np.zeros(blanks.ids.shape, np.int32)
        for row, path in enumerate(map(slots.path, blanks.image, blanks.ids, blanks.positions)):
            self._firsts[row, : len(path)] = path
        self._is_branched = np.arange(blanks.ids.shape[1]) >= blanks.positions[:, None]
        self.workspace = Workspace(stack, slots.count)
        self._has_rare_words = stack.network.output_layer().weight.shape[0] > _COMMON_WORDS
        # For each slot, the log of the softmax's denominator over the common words, and over the rare ones.
        self._totals, self._is_known = np.full((2, slots.count), -np.inf), np.zeros((2, slots.count), bool)
        self._times = np.repeat(blanks.positions[:, None], shape[1], axis=1)
        self._logits = np.zeros(shape)
        self._own_losses = self._read_prefixes().reshape(shape)
        self.losses, self.exact = self._own_losses.copy(), np.zeros(shape, bool)

    def refine(self, blanks: Rows, fillers: Rows) -> None:
        is_read = self._times[blanks, fillers] == self._ends[blanks]
        self._read_next(blanks[~is_read], fillers[~is_read])
        self._add_rare_words(blanks[is_read], fillers[is_read])

    def _read_prefixes(self) -> np.ndarray:
        _, ids, positions, images, words = self._blanks
        for time in range(positions.max()):
            rows = np.flatnonzero(time < positions)
            rows = rows[np.unique(self._firsts[rows, time], return_index=True)[1]]
            seen = None if time or images is None else images[rows]
            self.workspace.read(self._firsts[rows], ids[rows, time], np.full(len(rows), time), seen)
        last = self._firsts[np.arange(len(ids)), positions - 1]
        # The softmax's denominator is the same for all the fillers, so it is left out.
        return -self.workspace.logits(last.repeat(len(words)), np.tile(words, len(ids)))()[0]

    def _read_next(self, blanks: Rows, fillers: Rows) -> None:
        _, ids, positions, _, words = self._blanks
        times = self._times[blanks, fillers]
        slots = self._firsts[blanks, times] + fillers
        new, is_filler = self._unknown(slots, rare=False), times == positions[blanks]
        # Fillers share their pasts, and later steps share their tokens, so each kind is cheaper by itself.
        kinds = [new[is_filler[new]], new[~is_filler[new]]]
        # If any batch is full, the rows that do not fill one wait until their judge asks again.
        whole = [rows[: len(rows) - len(rows) % self.workspace.large_batch] for rows in kinds]
        kinds = whole if any(map(len, whole)) else kinds
        tokens = np.where(is_filler, words[fillers], ids[blanks, times])
        for rows in kinds:
            self.workspace.read(self._paths(blanks[rows], fillers[rows]), tokens[rows], times[rows])
        read = slots[np.concatenate(kinds)]
        totals = self.workspace.log_totals(read, stop=_COMMON_WORDS)
        self._is_known[0, read] = True
        blanks, fillers, times, slots = np.stack([blanks, fillers, times, slots])[:, self._is_known[0, slots]]
        targets = ids[blanks, times + 1]
        logits = self.workspace.logits(slots, targets)()[0]
        self._totals[0, read] = totals()[0]
        odds = self._totals[0, slots] - logits
        # A rare target is not among the common words, but it is in the denominator too.
        self.losses[blanks, fillers] += np.where(targets < _COMMON_WORDS, odds, np.logaddexp(odds, 0))
        self._logits[blanks, fillers] += logits
        self._times[blanks, fillers] += 1

    def _add_rare_words(self, blanks: Rows, fillers: Rows) -> None:
        times = np.arange(np.size(self._firsts, -1))
        is_scored = self._is_branched[blanks] & (times < self._ends[blanks, None])
        slots = self._paths(blanks, fillers)[is_scored]
        if self._has_rare_words:
            new = slots[self._unknown(slots, rare=True)]
            self._totals[1, new] = self.workspace.log_totals(new, first=_COMMON_WORDS)()[0]
            self._is_known[1, new] = True
        totals = np.bincount(np.nonzero(is_scored)[0], np.logaddexp(*self._totals[:, slots]), len(blanks))
        places = blanks, fillers
        self.losses[places] = self._own_losses[places] + totals - self._logits[places]
        self.exact[places] = True

    def _paths(self, blanks: Rows, fillers: Rows) -> Int[np.ndarray, "row time"]:
        return self._firsts[blanks] + self._is_branched[blanks] * fillers[:, None]

    def _unknown(self, slots: Rows, *, rare: bool) -> Rows:
        """Return one place in `slots` for each distinct slot whose total is not known yet."""
        distinct, places = np.unique(slots, return_index=True)
        return places[~self._is_known[int(rare), distinct]]


class _Tangents:
    """Reads on from at most `PASTS` blanks to their sentences' ends, for one network that `reads_tiles`.

    A token's loss is a convex function of the state that predicts it, so it lies above each of its tangent
    planes. A few fillers give a blank's planes, which bound the losses of all the others without a softmax.
    The bounds are close, so few fillers need exact scores.

    `losses` and `exact` hold a `Filling` for each blank. At first, each loss is only that of the filler.
    """

    def __init__(self, stack: Stack, blanks: BlankRows) -> None:
        rows, width = filled_up(len(blanks.ids), PASTS), padded_width(blanks.ids.shape[1])
        ids, positions = to_width(blanks.ids[rows], width), blanks.positions[rows]
        after = np.take_along_axis(ids, np.minimum(positions[:, None] + 1 + np.arange(width), width - 1), 1)
        images = None if blanks.images is None else blanks.images[rows]
        self._stack, self._words, self._after = stack, blanks.words, after
        given = (ids, positions, after, blanks.words, images)
        own, self._memory, self._planes = stack.call(_begin, *given, own=(stack.once("step_tables"),))
        self._own_losses = np.asarray(own, np.float64)[: len(blanks.ids)]
        self.losses, self.exact = self._own_losses.copy(), np.zeros(self._own_losses.shape, bool)
        self._is_read = self.exact.copy()

    def refine(self, blanks: Rows, fillers: Rows) -> None:
        """Each blank's fillers must come one after another, with the likeliest first."""
        count, is_new = len(self.losses), ~self._is_read[blanks, fillers]
        is_bounded = (np.bincount(blanks[is_new], minlength=count) >= _WORTH_BOUNDING)[blanks]
        # The first exact scores may make the others needless, so each turn at most doubles their number.
        is_scored = ~is_bounded & (_ranks(blanks) < np.maximum(_WORTH_BOUNDING, self.exact.sum(1))[blanks])
        for chosen, later_losses in ((is_bounded & is_new, self._bounds), (is_scored, self._scores)):
            places = blanks[chosen], fillers[chosen]
            self.losses[places] = self._own_losses[places] + later_losses(places[0], self._words[places[1]])
            self._is_read[places] = True
        self.exact[blanks[is_scored], fillers[is_scored]] = True

    def _scores(self, blanks: Rows, words: Rows) -> Float[np.ndarray, " row"]:
        ids = np.column_stack([words, self._after[blanks, : (self._after != PAD).sum(axis=1).max()]])
        return losses_after(self._stack, self._memory, blanks, ids).sum(axis=1)

    def _bounds(self, blanks: Rows, words: Rows) -> Float[np.ndarray, " row"]:
        # A tile holds the fillers of one blank.
        columns = _ranks(blanks) % _FILLERS_IN_A_TILE
        owners, places = blanks[columns == 0].astype(np.int32), (np.cumsum(columns == 0) - 1, columns)
        fillers = np.zeros((len(owners), _FILLERS_IN_A_TILE), np.int32)
        fillers[places] = words
        bounds, own = np.zeros(fillers.shape), (self._stack.once("step_tables"), self._memory, self._planes)
        for start in range(0, len(owners), _TILES_AT_ONCE):
            count = min(_TILES_AT_ONCE, len(owners) - start)
            tiles = filled_up(len(owners), _TILES_AT_ONCE, start)
            given = (self._after, owners[tiles], fillers[tiles], np.int32(count))
            bounds[start : start + count] = np.asarray(self._stack.call(_bounds, *given, own=own))[:count]
        return bounds[places]


def _ranks(blanks: Rows) -> Rows:
    """Count from 0 within each run of a sorted array."""
    counts = np.bincount(blanks)
    return np.arange(len(blanks)) - (counts.cumsum() - counts).repeat(counts)


def _begin(
    network: Any, tables: Any, ids: Array, positions: Array, after: Array, words: Array, images: Array | None
) -> tuple[Float[Array, "blank word"], Any, Planes]:
    """Read up to the blanks. Return the fillers' own losses, the memory, and the planes of later tokens."""
    layer, count = network.output_layer(), len(ids)

    def read(time: Any, before: tuple[Array, Any], images: Array | None = None) -> tuple[Array, Any]:
        new = step_each(network, tables, before[1], ids[:, time], images)
        return jax.tree.map(lambda new, old: jnp.where((time < positions)[:, None], new, old), new, before)

    start = jnp.zeros((count, layer.weight.shape[1]), jnp.float32), network.empty_memory(count)
    start = start if images is None else read(0, start, images)
    states, memory = lax.fori_loop(int(images is not None), positions.max(), read, start)
    # The softmax's denominator is the same for all the fillers, so it is left out.
    own_losses = -layer.among(words).logits(states[None])[0]
    return own_losses, memory, _planes(network, tables, memory, after, words)


def _planes(network: Any, tables: Any, memory: Any, after: Int[Array, "blank time"], words: Array) -> Planes:
    layer, length = network.output_layer(), (after != PAD).sum(axis=1).max()

    def add_filler(plane: Array, planes: Planes) -> Planes:
        def read(time: Array, carry: tuple[Array, Any, Planes]) -> tuple[Array, Any, Planes]:
            tokens, memory, planes = carry
            states, memory = step_each(network, tables, memory, tokens)
            losses, pullback = jax.vjp(lambda states: next_losses(layer, states, after[:, time]), states)
            (slopes,) = pullback(jnp.ones_like(losses))
            found = slopes, losses - (slopes * states).sum(axis=1)
            planes = jax.tree.map(lambda old, new: old.at[time, :, plane].set(new), planes, found)
            return after[:, time], memory, planes

        fillers = jnp.full(len(after), words[plane * len(words) // _PLANES])
        return lax.fori_loop(0, length, read, (fillers, memory, planes))[2]

    shape = (*after.shape[::-1], _PLANES)
    empty = jnp.zeros((*shape, layer.weight.shape[1]), jnp.float32), jnp.zeros(shape, jnp.float32)
    return lax.fori_loop(0, _PLANES, add_filler, empty)


def _bounds(
    network: Any,
    tables: Any,
    memory: Any,
    planes: Planes,
    after: Int[Array, "blank time"],
    owners: Int[Array, " tile"],
    fillers: Int[Array, "tile row"],
    tiles: Array,
) -> Float[Array, "tile row"]:
    """Return a lower bound on the summed loss of the tokens after each filler."""
    lengths = (after != PAD).sum(axis=1)

    def read_tile(tile: Array, found: Array) -> Array:
        blank = owners[tile]

        def bound(time: Any, states: Array) -> Array:
            slopes, heights = (each[time, blank] for each in planes)
            return (contract("rh,ph->rp", states, slopes, Compute()) + heights[None]).max(axis=1, initial=0)

        def read(time: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
            states, memory = step_each(network, tables, carry[0], after[blank, time - 1][None])
            return memory, carry[1] + bound(time, states)

        before = jax.tree.map(itemgetter(jnp.full(fillers.shape[1], blank)), memory)
        states, own = step_each(network, tables, before, fillers[tile], are_alike=True)
        return found.at[tile].set(lax.fori_loop(1, lengths[blank], read, (own, bound(0, states)))[1])

    return lax.fori_loop(0, tiles, read_tile, jnp.zeros(fillers.shape, jnp.float32))
