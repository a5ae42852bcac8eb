"""Each finished seed's held-out perplexity, from its saved weights."""

from collections.abc import Sequence

import numpy as np

from jaxchild.data.corpus import SPLITS
from jaxchild.data.vocabulary import PAD, SOS, UNK
from jaxchild.evaluation import perplexity
from jaxchild.runs.run import Run
from jaxchild.runs.waves import waves

HELD_OUT = SPLITS[1:]


def learns_a_task(run: Run) -> bool:
    """Whether the run was trained on inputs and targets, as any model that answers cues is."""
    return run.config.objective.answers_cues or "joins_targets" in run.results["corpus"]


def record_perplexities(run: Run, splits: Sequence[str] = HELD_OUT) -> bool:
    """Score the finished seeds that lack a perplexity on any of `splits`. Say whether there were any."""
    if not run.config.objective.predicts_tokens:
        return False
    scores_sentences = run.config.objective.scores_sentences
    # A transformation's test split mixes sets that must be read apart.
    names = {split: f"{split}_perplexity" for split in splits if split == "val" or not learns_a_task(run)}
    seeds = [
        entry["seed"]
        for entry in run.results["seeds"]
        if entry["status"] not in ("training", "diverged") and set(names.values()) - set(entry["metrics"])
    ]
    if not seeds:
        return False
    held_out = {split: (run.ids(split), run.images(split)) for split in names}
    metrics: dict[int, dict[str, float | None]] = {seed: {} for seed in seeds}
    for wave in waves(run, seeds):
        for split, (ids, images) in held_out.items():
            counted = ids if scores_sentences else _answers(ids)
            for seed, losses in zip(wave.seeds, wave.token_losses(ids, images), strict=True):
                metrics[seed][names[split]] = perplexity(losses, counted)
    run.record_metrics(metrics)
    return True


def _answers(ids: np.ndarray) -> np.ndarray:
    """Only the answer, which follows the second SOS, is predicted."""
    return np.where(((ids == SOS).cumsum(axis=1) > 1) & (ids != UNK), ids, PAD)
