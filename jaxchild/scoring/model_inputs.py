"""Checks on the ids and images that a trained model is given."""

import numpy as np
from jaxtyping import Float, Int

from jaxchild.data.encoding import too_long
from jaxchild.data.vocabulary import EOS, PAD, SOS, Vocabulary
from jaxchild.errors import InputError
from jaxchild.models.contract import Model, SeesImages

Ids = Int[np.ndarray, "sentence time"]
Images = Float[np.ndarray, "sentence feature"]
Image = Float[np.ndarray, " feature"]


def checked_ids(model: Model, vocabulary: Vocabulary, ids: Ids, shortest: int = 1) -> Ids:
    # JAX clamps an index that is out of range, which would score some other word without a sign.
    ids = np.asarray(ids)
    if ids.ndim != 2 or ids.shape[1] < shortest or not np.issubdtype(ids.dtype, np.integer):
        raise InputError(
            f"Expected integer ids of shape [sentence, time], not {ids.dtype} {list(ids.shape)}."
        )
    if ids.size and not 0 <= ids.min() <= ids.max() < len(vocabulary):
        raise InputError(f"Ids must be from 0 to {len(vocabulary) - 1}. Use this model's vocabulary.")
    if (ids[:, 0] != SOS).any() or ((ids[:, :-1] == PAD) & (ids[:, 1:] != PAD)).any():
        raise InputError("Each row must start with <sos> and have padding only at its end, as encode gives.")
    if (longest := model.max_length) and ids[:, longest:].any():
        raise InputError(
            f"A sentence has more than the {longest - 2} tokens that this model can take. Shorten it, or "
            f"train with `--set model.positions={(ids != PAD).sum(axis=1).max()}` or more."
        )
    if limit := model.input_limit(model.settings):
        lengths = (np.cumsum(np.isin(ids[:, 1:], (PAD, SOS, EOS)), axis=1) == 0).sum(axis=1)
        for row in np.flatnonzero(lengths > limit):
            words = [vocabulary.words[word] for word in ids[row, 1 : 1 + lengths[row]]]
            raise InputError(f"In row {row + 1}, {too_long(words, limit)}")
    return ids


def checked_images(
    model: Model, default_image: Image | None, images: Images | None, sentences: int
) -> Images | None:
    """Return an image for each sentence, or None for a model that sees none."""
    if not model.is_a(SeesImages):
        if images is not None:
            raise InputError("This model sees no images. Leave them out, or use a captioning_lstm run.")
        return None
    width = model.settings.feature_width
    if images is None and default_image is not None:
        return np.broadcast_to(default_image, (sentences, width))
    images = np.asarray(images, np.float32)
    if images.shape != (sentences, width) or not np.isfinite(images).all():
        raise InputError(
            f"Expected finite image features of shape {[sentences, width]}, not {list(images.shape)}."
        )
    return images
