"""The corpus that `--data` names."""

import os
import warnings
from pathlib import Path

from data_pipelines.build import locate, read_corpus, too_small
from data_pipelines.cache import cached_corpus
from data_pipelines.options import Options
from data_pipelines.readers.tokenized import are_utterances
from data_pipelines.summary import summary_warnings
from data_pipelines.vision.tfds import load_unpacked, unpacked
from jaxchild.data.corpus import HEADER, LINES, Corpus, load_corpus
from jaxchild.errors import DamagedFile, InputError


def open_corpus(source: str | os.PathLike[str]) -> Corpus:
    """Open a corpus to train on. Damage and cautions are warnings.

    Transcripts are prepared with the default options, and the result is cached until they change.

    Args:
        source: A prepared corpus, a TFDS folder, anything that `jaxchild prepare` reads, or `ud-childes`.

    Returns:
        The corpus, with none of its three splits empty.

    Example:
        >>> corpus = open_corpus("Brown/Sarah")
        >>> corpus.name, len(corpus.utterances)
        ('Sarah', 32854)
    """
    name = os.fspath(source)
    path = Path(name).expanduser()
    if (path / HEADER).is_file() or unpacked(path) != path:
        corpus = load_unpacked(path, load_corpus)
        if problem := too_small([each.split for each in corpus.utterances], corpus.provenance.get("split")):
            raise InputError(f"{name}: {problem}")
        messages = corpus.provenance.get("summary", {}).get("cautions", ())
    else:
        _refuse_half_a_corpus(path)
        path = locate(name)
        corpus = cached_corpus(name, path, lambda: read_corpus([name], [path], Options(), for_training=True))
        messages = summary_warnings(corpus)
    for message in messages:
        warnings.warn(message, stacklevel=2)
    return corpus


def _refuse_half_a_corpus(folder: Path) -> None:
    """Without its header, a corpus would lose its tokenizer, and the label of synthetic data."""
    if (folder / LINES).is_file():
        with (folder / LINES).open(encoding="utf-8", errors="replace") as lines:
            first = lines.readline()
        if '"split"' in first and '"session"' in first and are_utterances(first):
            raise DamagedFile(
                f"{folder / HEADER} is missing. Restore it, prepare the corpus again, "
                f"or give {folder / LINES} itself to make a new corpus of it."
            )
