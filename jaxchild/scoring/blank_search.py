"""Score the words for each blank, as far as a judge asks, by the shortest way that the model offers.

Setting fillers aside takes many small turns that differ from seed to seed. That suits a core with a seed to
itself. An accelerator instead scores every filled sentence, in large batches that are the same for all seeds.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxchild.evaluation.blanks import Chosen, Filling, Judge, judge_together
from jaxchild.models.contract import CausalModel
from jaxchild.models.network import Network
from jaxchild.models.shortcuts import offers
from jaxchild.scoring.batches import batch_width
from jaxchild.scoring.blank_rows import BlankRows, Found
from jaxchild.scoring.branches import Branches, groups_that_fit
from jaxchild.scoring.contexts import within_reach
from jaxchild.scoring.losses import is_large, losses_in_this_thread
from jaxchild.scoring.sentences import to_width
from jaxchild.scoring.stacks import Stack, on_stacks
from jaxchild.scoring.tangents import Tangents
from jaxchild.scoring.tiles import PASTS, reads_tiles

_SENTENCES_AT_ONCE = 20_000
_BLANKS_AT_ONCE, _WINDOWS_AT_ONCE = 128, 512
_PRUNED_AT_ONCE = 8
_TIME_TILE = 8
# Entries of a table of fillers by words.
_LARGEST_TABLE = 2**24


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
        work, parts = partial(_by_tangents, judge), blanks.in_parts(by_rest[::-1], PASTS)
    elif can_prune and offers(first.network, "step"):
        work, parts = partial(_by_branches, judge), groups_that_fit(first, blanks)
    elif can_prune:
        work, parts = partial(_by_sentences, judge, large), blanks.in_parts(by_length, _PRUNED_AT_ONCE)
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
    rows = np.minimum(np.arange(batch_size), count - 1)
    given = (to_width(ids[rows], min(width, network.max_length or width)), positions[rows].astype(np.int32))
    size = min(len(blanks.words), max(1, _LARGEST_TABLE // network.output_layer().weight.shape[-2]))
    words = np.resize(blanks.words, (-(-len(blanks.words) // size), size))
    losses = np.concatenate(stack.fetch([stack.call(_blank_losses, *given, own) for own in words]), axis=2)
    return blanks.verdicts(judge, losses[:, :count, : len(blanks.words)])


def _blank_losses(network: Any, tokens: Array, positions: Array, words: Array) -> Array:
    return network.blank_losses(tokens, positions, words)


def _in_full(judge: Judge, large: bool, stack: Stack, blanks: BlankRows) -> list[list[Any]]:
    shape = (len(blanks.ids), len(blanks.words))
    sentences, places = blanks.filled(*np.indices(shape).reshape(2, -1))
    totals = np.zeros((stack.seeds, len(sentences.ids)))
    for rows, losses in losses_in_this_thread(stack, sentences, large):
        totals[:, rows] = losses @ np.ones(losses.shape[2])
    return blanks.verdicts(judge, totals[:, places.reshape(shape)])


def _by_branches(judge: Judge, stack: Stack, blanks: BlankRows) -> list[list[Any]]:
    branches = Branches(stack, blanks)
    with branches.workspace:
        return _pruned(judge, blanks, branches)


def _by_tangents(judge: Judge, stack: Stack, blanks: BlankRows) -> list[list[Any]]:
    return _pruned(judge, blanks, Tangents(stack, blanks))


def _by_sentences(judge: Judge, large: bool, stack: Stack, blanks: BlankRows) -> list[list[Any]]:
    return _pruned(judge, blanks, _WholeSentences(stack, blanks, large))


def _pruned(
    judge: Judge, blanks: BlankRows, scored: "Branches | Tangents | _WholeSentences"
) -> list[list[Any]]:
    fillings = map(Filling, scored.losses, scored.exact)
    return [judge_together(list(map(judge, blanks.numbers, fillings)), scored.refine)]


class _WholeSentences:
    """For any causal network: a filler's own loss is its bound, until its whole sentence is scored."""

    def __init__(self, stack: Stack, blanks: BlankRows, large: bool) -> None:
        self._stack, self._blanks, self._large = stack, blanks, large
        rows = np.minimum(np.arange(_PRUNED_AT_ONCE), len(blanks.ids) - 1)
        tokens = to_width(blanks.ids[rows], batch_width(stack.network, blanks.lengths).max())
        images = None if blanks.images is None else blanks.images[rows]
        [own] = stack.fetch([stack.call(_own_losses, tokens, blanks.positions[rows], images)])
        self.losses = own[0, : len(blanks.ids)][:, blanks.words].astype(np.float64)
        self.exact = np.zeros(self.losses.shape, bool)

    def refine(self, blanks: Chosen, words: Chosen) -> None:
        sentences, places = self._blanks.filled(blanks, words)
        losses = np.zeros(sentences.ids.shape)
        for rows, found in losses_in_this_thread(self._stack, sentences, self._large):
            losses[rows] = found[0]
        is_later = np.arange(sentences.ids.shape[-1]) > self._blanks.positions[blanks, None]
        self.losses[blanks, words] += (losses[places] * is_later).sum(axis=1)
        self.exact[blanks, words] = True


def _own_losses(
    network: Network, tokens: Array, positions: Array, images: Array | None
) -> Float[Array, "blank word"]:
    return -jax.nn.log_softmax(network(tokens, images)[jnp.arange(len(tokens)), positions - 1])
