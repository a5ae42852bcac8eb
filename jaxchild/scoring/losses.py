"""Every seed's token losses for any number of sentences, by the shortest way that the model offers."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from jaxchild.scoring.batches import Batches
from jaxchild.scoring.sentences import Ids, Images, Sentences
from jaxchild.scoring.stacks import Stack, on_stacks


def token_losses(
    stacks: Sequence[Stack],
    ids: Ids,
    images: Images | None = None,
    image: Int[np.ndarray, " sentence"] | None = None,
) -> Float[np.ndarray, "seed sentence time"]:
    """A repeated sentence is scored once. `image` is each sentence's row of `images`, if not its own."""
    sentences, places = Sentences.distinct(ids, images, image)
    losses = np.zeros((sum(stack.seeds for stack in stacks), *sentences.ids.shape))
    parts = Batches.covering(stacks[0], sentences, np.arange(len(sentences.ids)))
    for part, found in on_stacks(lambda stack, part: part.losses(stack), stacks, parts):
        losses[:, part.rows] = np.concatenate(found)
    return losses[:, places]
