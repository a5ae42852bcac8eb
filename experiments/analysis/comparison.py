"""One run against another: perplexity, type-level loss differences (Table 7), and RSA."""

import warnings
from collections.abc import Sequence

import numpy as np

from experiments.analysis.embeddings import WordSets, vectors_of
from experiments.analysis.findings import Findings
from experiments.analysis.losses import perplexity_rows
from experiments.analysis.systems import System
from jaxchild.errors import InputError
from jaxchild.evaluation import check_comparable, loss_by_word, loss_differences, rsa_between
from jaxchild.evaluation.losses import WordLoss, type_differences
from jaxchild.runs import Run


def analyse_comparison(
    run: Run,
    seeds: Sequence[System],
    other: Run,
    rivals: Sequence[System],
    word_sets: WordSets,
    findings: Findings,
) -> None:
    label = rivals[0].label
    reasons = check_comparable(run.corpus, run.vocabulary, other.corpus, other.vocabulary)
    for reason in _other_reasons(run, seeds[0], other, rivals[0]):
        warnings.warn(reason, stacklevel=2)
        reasons.append(reason)
    findings.warnings += [f"Against {label}: {reason}" for reason in reasons]
    findings.tables["perplexity"] += [row for system in rivals for row in perplexity_rows(other, system)]
    compared = {
        "model": seeds[0].label,
        "reference": label,
        "seeds": len(seeds),
        "reference_seeds": len(rivals),
    }

    with findings.attempt(f"Loss differences from {label}"):
        utterances, others = (sorted(each.corpus.sentences("val")) for each in (run, other))
        if utterances != others or run.config.data.max_length != other.config.data.max_length:
            raise InputError("They need the same validation utterances. Train both on one prepared corpus.")
        words = _mean_word_losses(run, seeds), _mean_word_losses(other, rivals)
        findings.tables["loss_differences"] += [compared | row._asdict() for row in loss_differences(*words)]
        findings.tables["type_differences"] += [
            compared | {"word": word, "word_class": name, "occurrences": count, "difference": difference}
            for word, name, count, difference in type_differences(*words)
        ]

    if seeds[0].model.embeddings is None or rivals[0].model.embeddings is None:
        return
    for name, labels in word_sets.items():
        with findings.attempt(f"RSA with {label} on '{name}'"):
            shared = [word for word in labels if word in other.vocabulary]
            first, second = (
                {system.seed: vectors_of(system, shared) for system in systems if system.seed is not None}
                for systems in (seeds, rivals)
            )
            agreement = rsa_between(first, second)._asdict()
            findings.tables["rsa"].append(compared | {"set": name, "words": len(shared)} | agreement)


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
