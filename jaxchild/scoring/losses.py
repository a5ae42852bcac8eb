"""Every seed's token losses for any number of sentences, by the shortest way that the model offers."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from jaxchild.models.shortcuts import offers
from jaxchild.scoring.batches import Batches
from jaxchild.scoring.contexts import Contexts
from jaxchild.scoring.prefixes import PrefixTree
from jaxchild.scoring.sentences import Ids, Images, Rows, Sentences
from jaxchild.scoring.stacks import Stack, on_stacks
from jaxchild.scoring.tiles import Tiles, reads_tiles

_SHORTCUTS: dict[str, type[PrefixTree | Contexts]] = {"step": PrefixTree, "states_at": Contexts}
# Tokens times parameters. Less takes under half a second on one core.
_WORTH_A_SHORTCUT = 2e10
# Long sentences share little, and a Transformer would gather a long past for each of their tokens.
_LONGEST_SHARED = 64


def token_losses(
    stacks: Sequence[Stack], ids: Ids, images: Images | None = None
) -> Float[np.ndarray, "seed sentence time"]:
    """Return each id's loss. A repeated sentence is scored once."""
    sentences, places = Sentences.distinct(ids, images)
    losses = np.zeros((sum(stack.seeds for stack in stacks), *sentences.ids.shape))
    parts = _parts(stacks[0], sentences, is_large(stacks[0], sentences.lengths.sum()))
    for part, found in on_stacks(lambda stack, part: part.losses(stack), stacks, parts):
        losses[:, part.rows] = np.concatenate(found)
    return losses[:, places]


def losses_in_this_thread(
    stack: Stack, sentences: Sentences, of_large_work: bool
) -> Iterator[tuple[Rows, Float[np.ndarray, "seed row time"]]]:
    """Yield some of the sentences' places at a time, with their losses."""
    return ((part.rows, part.losses(stack)) for part in _parts(stack, sentences, of_large_work))


def is_large(stack: Stack, tokens: int) -> bool:
    """Whether scoring so many tokens repays the compiling of more programs."""
    return int(tokens) * stack.parameters > _WORTH_A_SHORTCUT


def _parts(
    stack: Stack, sentences: Sentences, large: bool
) -> Iterator[Batches | Contexts | PrefixTree | Tiles]:
    if sentences.images is None and reads_tiles(stack) and not large:
        yield from Tiles.covering(sentences, np.arange(len(sentences.ids)))
        return
    offered = [way for method, way in _SHORTCUTS.items() if large and offers(stack.network, method)]
    is_shared = (sentences.lengths <= _LONGEST_SHARED) & bool(offered)
    if is_shared.any():
        yield from offered[0].covering(stack, sentences, np.flatnonzero(is_shared))
    yield from Batches.covering(stack, sentences, np.flatnonzero(~is_shared), large)
