"""Every seed's token losses for any number of sentences, by the shortest way that the model offers."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float, Int

from jaxchild.models.shortcuts import offers
from jaxchild.scoring.batches import Batches
from jaxchild.scoring.contexts import Contexts
from jaxchild.scoring.prefixes import PrefixTree
from jaxchild.scoring.sentences import Ids, Images, Sentences
from jaxchild.scoring.stacks import Stack, on_stacks

_SHORTCUTS = {"step": PrefixTree.covering, "states_at": Contexts.covering}
# Tokens times parameters. Less takes under half a second on one core, and so would not repay more programs.
_WORTH_A_SHORTCUT = 2e10
# Long sentences share little, and a Transformer would gather a long past for each of their tokens.
_LONGEST_SHARED = 64


def token_losses(
    stacks: Sequence[Stack],
    ids: Ids,
    images: Images | None = None,
    image: Int[np.ndarray, " sentence"] | None = None,
) -> Float[np.ndarray, "seed sentence time"]:
    """A repeated sentence is scored once. `image` is each sentence's row of `images`, if not its own."""
    sentences, places = Sentences.distinct(ids, images, image)
    losses = np.zeros((sum(stack.seeds for stack in stacks), *sentences.ids.shape))
    for part, found in on_stacks(
        lambda stack, part: part.losses(stack), stacks, _parts(stacks[0], sentences)
    ):
        losses[:, part.rows] = np.concatenate(found)
    return losses[:, places]


def losses_in_this_thread(stack: Stack, sentences: Sentences) -> Float[np.ndarray, "seed sentence time"]:
    losses = np.zeros((stack.seeds, *sentences.ids.shape))
    for part in _parts(stack, sentences):
        losses[:, part.rows] = part.losses(stack)
    return losses


def _parts(stack: Stack, sentences: Sentences) -> Iterator[Batches | Contexts | PrefixTree]:
    lengths = sentences.lengths
    is_shared = lengths <= _LONGEST_SHARED
    offered = [way for method, way in _SHORTCUTS.items() if offers(stack.network, method)]
    if offered and int(lengths[is_shared].sum()) * stack.parameters > _WORTH_A_SHORTCUT:
        yield from offered[0](stack, sentences, np.flatnonzero(is_shared))
        yield from Batches.covering(stack, sentences, np.flatnonzero(~is_shared))
    else:
        yield from Batches.covering(stack, sentences, np.arange(len(lengths)))
