"""One run against another: perplexity, type-level loss differences (Table 7), and RSA."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from experiments.analysis.embeddings import WordSets, vectors_of, word_sets_of
from experiments.analysis.findings import Findings
from experiments.analysis.losses import perplexity_rows
from experiments.analysis.request import Request
from experiments.analysis.systems import System, run_label, seed_systems, seed_warnings
from experiments.analysis.tidy import Row
from jaxchild.errors import InputError
from jaxchild.evaluation import check_comparable, loss_by_word, loss_differences, rsa_between
from jaxchild.evaluation.losses import WordLoss, type_differences
from jaxchild.runs.run import Run, load_run

CONTROLS = "controls"
TEXT_ONLY, SHUFFLED = "text_only", "shuffled_frames"


class _Side(NamedTuple):
    run: Run
    seeds: Sequence[System]


def analyse_comparisons(
    run: Run, seeds: Sequence[System], request: Request, findings: Findings
) -> list[System]:
    """Compare with the run's controls and each named run. Return their seeds that can take the same pairs."""
    controls = [run.path / CONTROLS / name for name in (TEXT_ONLY, SHUFFLED)]
    others: dict[Path, _Side] = {}
    for path in [*(path for path in controls if path.exists()), *map(Path, request.compare)]:
        with findings.attempt(f"The comparison with {path}"):
            other = load_run(path)
            # Two runs of one preset, or in folders of one name, must not be averaged as one model.
            taken = {row["model"] for row in findings.tables["perplexity"]}
            names = [run_label(other), *(f"{run_label(other)} ({place})" for place in (path.name, path))]
            label = next(name for name in names if name not in taken)
            label += " SYNTHETIC" if other.corpus.synthetic > run.corpus.synthetic else ""
            others[path] = _Side(other, seed_systems(other, label))
            findings.warnings += seed_warnings(other, label)
            _compare(_Side(run, seeds), others[path], word_sets_of(run, request), findings)
    if all(path in others for path in controls):
        _add_differences(others[controls[1]], others[controls[0]], findings)
    words = set(run.vocabulary.words)
    return [
        seed for other in others.values() if set(other.run.vocabulary.words) == words for seed in other.seeds
    ]


def _compare(own: _Side, other: _Side, word_sets: WordSets, findings: Findings) -> None:
    label = other.seeds[0].label
    reasons = check_comparable(own.run.corpus, own.run.vocabulary, other.run.corpus, other.run.vocabulary)
    for reason in _other_reasons(own.run, own.seeds[0], other.run, other.seeds[0]):
        warnings.warn(reason, stacklevel=2)
        reasons.append(reason)
    findings.warnings += [f"Against {label}: {reason}" for reason in reasons]
    findings.tables["perplexity"] += [row for seed in other.seeds for row in perplexity_rows(other.run, seed)]
    _add_differences(own, other, findings)
    if any(side.seeds[0].model.embeddings is None for side in (own, other)):
        return
    for name, labels in word_sets.items():
        with findings.attempt(f"RSA with {label} on '{name}'"):
            shared = [word for word in labels if word in other.run.vocabulary]
            first, second = (
                {system.seed: vectors_of(system, shared) for system in side.seeds if system.seed is not None}
                for side in (own, other)
            )
            agreement = rsa_between(first, second)._asdict()
            findings.tables["rsa"].append(
                {**_key(own, other), "set": name, "words": len(shared), **agreement}
            )


def _key(own: _Side, other: _Side) -> Row:
    labels = {"model": own.seeds[0].label, "reference": other.seeds[0].label}
    return {**labels, "seeds": len(own.seeds), "reference_seeds": len(other.seeds)}


def _add_differences(own: _Side, other: _Side, findings: Findings) -> None:
    key = _key(own, other)
    with findings.attempt(f"Loss differences from {key['reference']}"):
        first, second = (
            (sorted(run.corpus.sentences("val")), run.config.data.max_length) for run, _ in (own, other)
        )
        if first != second:
            raise InputError("They need the same validation utterances. Train both on one prepared corpus.")
        words = _mean_word_losses(*own), _mean_word_losses(*other)
        findings.tables["loss_differences"] += [{**key, **row._asdict()} for row in loss_differences(*words)]
        findings.tables["type_differences"] += [
            {**key, "word": word, "word_class": name, "occurrences": count, "difference": difference}
            for word, name, count, difference in type_differences(*words)
        ]


def _other_reasons(run: Run, system: System, other: Run, rival: System) -> list[str]:
    reasons = []
    if system.model.objective != rival.model.objective:
        reasons.append(
            "The models see different context (a pseudo-perplexity uses the words that follow), "
            "so their losses do not measure the same thing."
        )
    if run.config.data.max_length != other.config.data.max_length:
        reasons.append("Utterances were cut to different lengths, so the perplexities are not comparable.")
    return reasons


def _mean_word_losses(run: Run, systems: Sequence[System]) -> list[WordLoss]:
    losses = np.array([system.losses["val"] for system in systems], np.float64).mean(0)
    return loss_by_word(losses, run.corpus.split("val"), run.vocabulary)
