"""The `package` command."""

import io
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from data_pipelines.offline_tensorflow import load_tensorflow
from data_pipelines.vision.tfds_folder import NAME, require_tfds
from jaxchild.commands import run_command
from jaxchild.data.corpus import load_corpus
from jaxchild.data.features import load_features
from jaxchild.errors import InputError
from jaxchild.files import keep_private, make_private_folder


def package(
    corpus: Annotated[Path, Argument(metavar="CORPUS", help="A prepared corpus with its features.")],
    out: Annotated[Path, Option(metavar="DIR", help="TFDS's data_dir.")],
) -> None:
    """Package a corpus and its features for TensorFlow Datasets."""
    prepared = load_corpus(corpus)
    features = load_features(corpus, prepared)
    # TFDS would take what is there for this corpus, and say nothing.
    if any((out / NAME).glob("*/dataset_info.json")):
        raise InputError(f"{out / NAME} already holds a data set. Choose another --out, or remove it.")
    require_tfds("Packaging")
    from data_pipelines.vision.tfds_builder import CorpusBuilder

    print(f"Packaging {len(prepared.utterances):,} utterances.", flush=True)
    make_private_folder(out / NAME)
    try:
        with redirect_stdout(io.StringIO()):  # TFDS says "Downloading", though nothing is
            CorpusBuilder(prepared, features, out.resolve()).download_and_prepare()
    except load_tensorflow().errors.OpError as error:  # its own kind of OSError
        raise InputError(f"{out} cannot be written: {error.message}. Check the disk's room.") from None
    keep_private(out / NAME, *(out / NAME).rglob("*"))
    print(f'Saved in {out / NAME}. Read it with tfds.load("{NAME}", data_dir="{out}"), or as --data {out}')


if __name__ == "__main__":
    run_command(package)
