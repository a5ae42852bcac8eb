"""Write one seed of a run as a folder that Hugging Face's Transformers loads."""

import json
import re
import warnings
from pathlib import Path

from jaxchild.config import data_settings
from jaxchild.errors import InputError
from jaxchild.files import scratch_beside
from jaxchild.models.contract import CausalModel
from jaxchild.runs.folder import package_versions, read_header
from jaxchild.runs.run import Run, load_run
from jaxchild.settings import flatten

_NAMES_WARNING = "The vocabulary is the words a child heard, and can hold the names of people and places."
_CODE = Path(__file__).with_name("modeling_jaxchild.py")


def export(
    run: Path | str | Run,
    out: Path | str,
    *,
    seed: int | None = None,
    step: int | None = None,
    quiet: bool = True,
) -> Path:
    """Write a seed of the LSTM or a Transformer as a Hugging Face folder.

    The folder holds no transcripts. Its vocabulary can hold people's names, and a warning says so.

    Args:
        run: The folder that `run` made. From Python, also a `Run`.
        out: A new or empty folder.
        seed: Which seed. The default is the lowest.
        step: A step whose weights the run kept. The default is the epoch that it kept.
        quiet: Whether to print nothing.

    Returns:
        The folder `out`. Its README.md shows how to load the model.

    Example:
        >>> folder = api.export("runs/lstm-Sarah", "models/sarah-0", seed=0)
        >>> model = transformers.AutoModelForCausalLM.from_pretrained(folder, trust_remote_code=True)
    """
    # Imported late, so that --help does not wait for JAX.
    from safetensors.numpy import save

    from experiments.export.conversion import CONVERTERS, converted, tokenizer_files

    path, out = run.path if isinstance(run, Run) else Path(run), Path(out)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not empty. Choose a new or empty folder with --out.")
    if (kind := read_header(path)["config"]["model"]["kind"]) not in CONVERTERS:
        raise InputError(f"{path} is a run of {kind}. Only these can be exported: {', '.join(CONVERTERS)}.")
    run = load_run(path)
    model = run.model(seed, step)
    seed, (config, arrays) = run.seeds[0] if seed is None else seed, converted(model)
    tokenizer, tokenizer_config = tokenizer_files(model, run.tokenizer)
    texts = {
        "config.json": json.dumps(config, indent=2),
        "tokenizer_config.json": json.dumps(tokenizer_config, indent=2),
        "tokenizer.json": tokenizer,
        "README.md": _model_card(run, seed, step),
    }
    if "auto_map" in config:
        texts[_CODE.name] = _CODE.read_text(encoding="utf-8")
    out.parent.mkdir(parents=True, exist_ok=True)
    # An export is made to be shared, so the user's umask decides who can read each file.
    with scratch_beside(out.absolute()) as folder:
        folder.mkdir()
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")
        (folder / "model.safetensors").write_bytes(save(arrays, {"format": "pt"}))
        if out.exists():
            out.rmdir()
        folder.rename(out)
    warnings.warn(f"{_NAMES_WARNING} Read {out / 'tokenizer.json'} before you share it.", stacklevel=2)
    if not quiet:
        print(f"Seed {seed} is in {out}. Its README.md shows how to load it.")
    return out


def _model_card(run: Run, seed: int, step: int | None) -> str:
    """Return the folder's README, which the Hub shows as the model's card."""
    results, is_causal = run.results, run.config.is_a(CausalModel)
    corpus, entry = results["corpus"], next(each for each in results["seeds"] if each["seed"] == seed)
    source = "a SYNTHETIC corpus" if corpus["synthetic"] else "child-directed speech"
    assert run.config.train is not None
    kept = run.config.train.keep + (" saved" if entry["status"] == "training" else "")
    weights = f"its {kept} epoch, {entry['best_epoch']}" if step is None else f"step {step:,}"
    facts = {
        "training utterances": f"{corpus['utterances']['train']:,}",
        "vocabulary": f"{corpus['vocabulary_size']:,}",
        "epochs trained": f"{entry['epochs']} ({entry['status']})",
    }
    if step is None and (score := entry["metrics"].get("val_perplexity")):
        facts[f"validation {run.config.objective.measure}"] = f"{score:.2f}"
    settings, from_data = flatten(run.config.to_dict()).items(), data_settings(run.config.architecture)
    facts |= {f"`{key}`": value for key, value in settings if key not in from_data}
    table = "\n".join(f"| {name} | {value} |" for name, value in facts.items())
    loader = "AutoModelForCausalLM" if is_causal else "AutoModelForMaskedLM"
    trust = ", trust_remote_code=True" if is_causal else ""
    ends = (
        "The tokenizer puts `<sos>` first. To score a whole sentence as jaxchild does, add `<eos>` to it.\n"
        "Give lm-eval `--model_args pretrained=FOLDER,trust_remote_code=True`. Its rolling perplexity adds a "
        "second `<sos>`, which only this folder's code leaves out of the score."
        if is_causal
        else "The tokenizer adds `<sos>` and `<eos>`. jaxchild masks each token in turn to score it, "
        "together with any later tokens of its word."
    )
    units = (
        f"It spells any word, in lower case, as {run.vocabulary.units}. A word's last one ends in a space, "
        "and its surprisal is their sum."
        if run.vocabulary.is_open
        else "It works on whole words in lower case, and any other word becomes `<unk>`, so check a test's "
        "coverage first."
    )
    # The corpus's name is the user's text, and must not become markup.
    name = re.sub(r"[`\s]+", " ", corpus["name"])
    return f"""---
library_name: transformers
pipeline_tag: {"text-generation" if is_causal else "fill-mask"}
tags: [jaxchild, language-acquisition]
---

# A jaxchild {run.config.label}

Seed {seed}, at {weights}, trained on {source}: `{name}`. Exported by jaxchild
{package_versions()["jaxchild"]}. It is a model for research on language learning.
Seeds differ, so draw no conclusion from this one alone.

```python
from transformers import AutoTokenizer, {loader}

tokenizer = AutoTokenizer.from_pretrained(FOLDER{trust})
model = {loader}.from_pretrained(FOLDER{trust})
logits = model(**tokenizer("Where's the ball?", return_tensors="pt")).logits
```

{ends}
{units}

This folder holds no transcripts. {_NAMES_WARNING}
A model can also repeat what it was trained on. The corpus's own terms of use apply.

| fact | value |
|---|---|
{table}
"""
