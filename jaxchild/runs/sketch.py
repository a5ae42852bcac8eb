"""A few numbers from each of a run's frames, to check that later vectors come from the same network."""

import numpy as np
from jaxtyping import Float

from jaxchild.data.features import Features
from jaxchild.files import read_array
from jaxchild.runs.run import Run

Sketch = Float[np.ndarray, "utterance number"]
_NUMBERS = 64


def sketched(vectors: Float[np.ndarray, "*frame feature"]) -> Float[np.ndarray, "*frame number"]:
    return vectors[..., :: max(1, vectors.shape[-1] // _NUMBERS)]


def sketch_of(features: Features) -> Sketch:
    """Return the sketch of each utterance's first frame, in corpus order, or NaN where it has none."""
    first, count = features.spans.T
    return np.where(count[:, None] > 0, sketched(features.vectors[:, 0])[first * (count > 0)], np.nan)


def sketches_to_keep(features: Features) -> dict[str, Sketch]:
    """Only a user's own arrays need a sketch: our image networks are known by their checksums."""
    is_known = "sha256" in features.encoder or features.encoder.get("synthetic")
    return {} if is_known else {"sketch": sketch_of(features)}


def stored_sketch(run: Run) -> Sketch:
    """Return the run's sketch. Without its file, only the held-out frames are known."""
    if (path := run.path / "images" / "sketch.npy").exists():
        return read_array(path, "Repeat the run's command to make it again.")
    splits, mean = np.array([each.split for each in run.corpus.utterances]), run._stored_images("mean")
    sketch = np.full((len(splits), sketched(np.asarray(mean)).size), np.nan)
    for split in ("val", "test"):
        seen = np.asarray(run.images(split))
        sketch[splits == split] = np.where((seen == mean).all(axis=1, keepdims=True), np.nan, sketched(seen))
    return sketch
