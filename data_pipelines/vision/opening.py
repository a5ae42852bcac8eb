"""The features that go with whatever `--data` names."""

from pathlib import Path

from data_pipelines.vision.tfds import load_unpacked, unpacked
from jaxchild.data.corpus import Corpus, is_corpus
from jaxchild.data.features import Features, load_features
from jaxchild.errors import InputError


def open_features(data: str | None, corpus: Corpus, *, untrained: bool = False) -> Features:
    """Open the image features that `jaxchild features` made for a corpus.

    Args:
        data: The prepared corpus's folder, a TFDS folder, or None for the demo.
        corpus: The corpus that was opened from `data`.
        untrained: Whether to open those that `--untrained` made, for `model.image_network=untrained`.

    Returns:
        The features, whose vectors stay on disk.

    Example:
        >>> open_features("corpora/album", open_corpus("corpora/album")).vectors.shape[1:]
        (3, 2048)
    """
    if data is None and untrained:
        raise InputError(
            "The demo's image network is untrained already. Give --data, with `features --untrained`."
        )
    if data is None:
        from data_pipelines.vision.demo import demo_features

        return demo_features(corpus)
    path = Path(data).expanduser()
    if unpacked(path) == path and not is_corpus(path):
        raise InputError(
            f"{data} is not a prepared corpus, so it has no image features. Run:\n"
            f"  jaxchild prepare {data} --out CORPUS\n"
            "  jaxchild features CORPUS --media FOLDER_OF_VIDEOS_OR_IMAGES\n"
            "Then pass --data CORPUS."
        )
    if untrained and not is_corpus(path):
        raise InputError(f"A TFDS folder has one set of features. Give the corpus that {data} was made from.")
    return load_unpacked(path, lambda folder: load_features(folder, corpus, untrained=untrained))
