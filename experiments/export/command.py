"""`jaxchild export`: write one seed as a folder that Transformers loads."""

import shutil
import tempfile
import warnings
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxchild.errors import InputError
from jaxchild.files import write_json, write_text
from jaxchild.runs.folder import read_header
from jaxchild.runs.run import load_run


def export(
    run: Annotated[Path, Argument(help="The folder that `run` made.")],
    out: Annotated[Path, Option(help="A new or empty folder.")],
    seed: Annotated[int | None, Option(help="Which seed. [default: the lowest]")] = None,
    step: Annotated[
        int | None, Option(help="A step whose weights the run kept. [default: the best epoch]")
    ] = None,
) -> None:
    """Write a seed of the LSTM or a Transformer as a Hugging Face folder. It holds no transcripts."""
    from safetensors.numpy import save_file

    from experiments.export.card import NAMES_WARNING, model_card
    from experiments.export.tokenizer import tokenizer_files
    from experiments.export.weights import CONVERTERS, converted

    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not empty. Choose a new or empty folder with --out.")
    if (kind := read_header(run)["config"]["model"]["kind"]) not in CONVERTERS:
        raise InputError(f"{run} is a run of {kind}. Only these can be exported: {', '.join(CONVERTERS)}.")
    opened = load_run(run)
    model = opened.model(seed, step)
    seed = opened.seeds[0] if seed is None else seed
    exported = converted(model)
    tokenizer, tokenizer_config = tokenizer_files(model, opened.tokenizer)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=out.parent) as scratch:
        folder = Path(scratch) / "model"
        write_json(folder / "config.json", exported.config)
        write_json(folder / "tokenizer_config.json", tokenizer_config)
        write_text(folder / "tokenizer.json", tokenizer)
        write_text(folder / "README.md", model_card(opened, seed, step, exported))
        save_file(exported.arrays, folder / "model.safetensors", {"format": "pt"})
        if exported.code:
            shutil.copyfile(exported.code, folder / exported.code.name)
        if out.exists():
            out.rmdir()
        folder.rename(out)
    warnings.warn(f"{NAMES_WARNING} Read {out / 'tokenizer.json'} before you share it.", stacklevel=2)
    print(f"Seed {seed} is in {out}. Its README.md shows how to load it.")
