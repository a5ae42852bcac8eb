"""The exported model's README, which the Hub shows as its card."""

import re

from experiments.export.weights import Exported
from jaxchild.runs.folder import package_versions
from jaxchild.runs.run import Run
from jaxchild.settings import flatten

NAMES_WARNING = "The vocabulary is the words that a child heard, and can hold the names of people and places."


def model_card(run: Run, seed: int, step: int | None, exported: Exported) -> str:
    results, objective = run.results, run.config.objective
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
        facts[f"validation {objective.measure}"] = f"{score:.2f}"
    facts |= {f"`{key}`": value for key, value in flatten(run.config.to_dict()).items()}
    table = "\n".join(f"| {name} | {value} |" for name, value in facts.items())
    trust = ", trust_remote_code=True" if exported.code else ""
    ends = (
        "The tokenizer puts `<sos>` first. To score a whole sentence as jaxchild does, add `<eos>` to it.\n"
        "Give lm-eval `--model_args pretrained=FOLDER,trust_remote_code=True`. Its rolling perplexity adds a "
        "second `<sos>`, which only this folder's code leaves out of the score."
        if objective.predicts_next_word
        else "The tokenizer adds `<sos>` and `<eos>`. jaxchild masks each word in turn to score it."
    )
    # The corpus's name is the user's text, and must not become markup.
    name = re.sub(r"[`\s]+", " ", corpus["name"])
    return f"""---
library_name: transformers
pipeline_tag: {"text-generation" if objective.predicts_next_word else "fill-mask"}
tags: [jaxchild, language-acquisition]
---

# A jaxchild {run.config.label}

Seed {seed}, at {weights}, trained on {source}: `{name}`. Exported by jaxchild
{package_versions()["jaxchild"]}. It is a model for research on language learning.
Seeds differ, so one says little.

```python
from transformers import AutoTokenizer, {exported.auto_class}

tokenizer = AutoTokenizer.from_pretrained(FOLDER{trust})
model = {exported.auto_class}.from_pretrained(FOLDER{trust})
logits = model(**tokenizer("Where's the ball?", return_tensors="pt")).logits
```

{ends}
It works on whole words in lower case, and any other word becomes `<unk>`, so check a test's coverage first.

This folder holds no transcripts. {NAMES_WARNING}
A model can also repeat what it was trained on. The corpus's own terms of use apply.

| fact | value |
|---|---|
{table}
"""
