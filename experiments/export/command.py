"""`jaxchild export`: write one seed as a folder that Transformers loads."""

import json
import shutil
import warnings
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxchild.errors import InputError
from jaxchild.files import scratch_beside
from jaxchild.runs.folder import read_header
from jaxchild.runs.run import load_run


def export(
    run: Annotated[Path, Argument(help="The folder that `run` made.")],
    out: Annotated[Path, Option(help="A new or empty folder.")],
    seed: Annotated[int | None, Option(help="Which seed. [default: the lowest]")] = None,
    step: Annotated[
        int | None, Option(help="A step whose weights the run kept. [default: the epoch that it kept]")
    ] = None,
) -> None:
    """Write a seed of the LSTM or a Transformer as a Hugging Face folder. It holds no transcripts."""
    from safetensors.numpy import save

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
    texts = {
        "config.json": json.dumps(exported.config, indent=2),
        "tokenizer_config.json": json.dumps(tokenizer_config, indent=2),
        "tokenizer.json": tokenizer,
        "README.md": model_card(opened, seed, step, exported),
    }
    # An export is made to be shared, so the user's umask decides who can read each file.
    with scratch_beside(out.absolute()) as folder:
        folder.mkdir()
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")
        (folder / "model.safetensors").write_bytes(save(exported.arrays, {"format": "pt"}))
        if exported.code:
            shutil.copyfile(exported.code, folder / exported.code.name)
        if out.exists():
            out.rmdir()
        folder.rename(out)
    warnings.warn(f"{NAMES_WARNING} Read {out / 'tokenizer.json'} before you share it.", stacklevel=2)
    print(f"Seed {seed} is in {out}. Its README.md shows how to load it.")
