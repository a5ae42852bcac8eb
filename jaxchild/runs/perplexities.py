"""Each finished seed's held-out perplexity, from its saved weights."""

from collections.abc import Sequence

import numpy as np

from jaxchild.data.corpus import SPLITS
from jaxchild.data.vocabulary import PAD, SOS, UNK
from jaxchild.evaluation import perplexity
from jaxchild.models.contract import LanguageModel, Transducer
from jaxchild.runs.run import Run

HELD_OUT = SPLITS[1:]


def record_perplexities(run: Run, splits: Sequence[str] = HELD_OUT) -> bool:
    """Score the finished seeds that lack a perplexity on any of `splits`. Return whether any did."""
    if not (run.is_a(LanguageModel) or run.is_a(Transducer)):
        return False
    # A task's test split mixes ordinary and withheld examples, so one perplexity would mean nothing.
    names = {split: f"{split}_perplexity" for split in splits if split == "val" or not run.is_a(Transducer)}
    seeds = [
        entry["seed"]
        for entry in run.results["seeds"]
        if entry["status"] not in ("training", "diverged") and set(names.values()) - set(entry["metrics"])
    ]
    if not seeds:
        return False
    held_out = {split: (run.ids(split), run.images(split)) for split in names}
    metrics: dict[int, dict[str, float | None]] = {seed: {} for seed in seeds}
    for part in run.ensemble(seeds).parts():
        for split, (ids, images) in held_out.items():
            counted = _answers(ids) if run.config.is_a(Transducer) else ids
            for seed, losses in zip(part.seeds or seeds, part.token_losses(ids, images), strict=True):
                metrics[seed][names[split]] = perplexity(losses, counted)
    run.record_metrics(metrics)
    return True


def _answers(ids: np.ndarray) -> np.ndarray:
    """Only the answer, which follows the second SOS, is predicted."""
    return np.where(((ids == SOS).cumsum(axis=1) > 1) & (ids != UNK), ids, PAD)
