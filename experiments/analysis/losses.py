"""Perplexity, and the loss of every held-out token, word and word class."""

from collections.abc import Iterator, Sequence

from experiments.analysis.findings import Findings
from experiments.analysis.systems import System
from experiments.analysis.tidy import Row
from jaxchild.evaluation import loss_by_class, loss_by_word, perplexity
from jaxchild.runs.run import Run


def analyse_losses(
    run: Run, seeds: Sequence[System], baselines: Sequence[System], findings: Findings
) -> None:
    validation = run.corpus.split("val")
    findings.tables["curves"] += [
        {"model": seeds[0].label, **row, "measure": seeds[0].measure} for row in run.curves()
    ]
    for system in (*seeds, *baselines):
        findings.tables["perplexity"] += perplexity_rows(run, system)
        by_class = loss_by_class(system.losses["val"], validation, run.vocabulary)
        findings.tables["class_losses"] += [{**system.key, **entry._asdict()} for entry in by_class]
    by_word = (
        {**system.key, **entry._asdict()}
        for system in (*seeds, *baselines)
        for entry in loss_by_word(system.losses["val"], validation, run.vocabulary)
    )
    findings.export("word_losses", by_word)
    findings.export(
        "token_losses", (row for system in (*seeds, *baselines) for row in _token_rows(run, system))
    )


def perplexity_rows(run: Run, system: System) -> list[Row]:
    return [
        {
            **system.key,
            "split": split,
            "measure": system.measure,
            "value": perplexity(losses, run.ids(split)),
        }
        for split, losses in system.losses.items()
    ]


def _token_rows(run: Run, system: System) -> Iterator[Row]:
    for split, losses in system.losses.items():
        for number, (utterance, row) in enumerate(
            zip(run.corpus.split(split), losses.tolist(), strict=True), 1
        ):
            # Whichever is shorter ends it: the row has EOS and padding, and a long utterance was cut.
            for place, (token, loss) in enumerate(zip(utterance.tokens, row[1:], strict=False)):
                yield {
                    **system.key,
                    "split": split,
                    "utterance": number,
                    "position": place + 1,
                    "token": token,
                    "known": int(token in run.vocabulary),
                    "word_class": utterance.tags[place] if utterance.tags else None,
                    "loss": loss,
                }
