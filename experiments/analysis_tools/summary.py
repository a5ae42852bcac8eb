"""Every measure's mean and interval, and the run's headline measures against those of other models."""

from collections.abc import Iterator, Sequence

from experiments.analysis_tools.context import Evaluation
from experiments.analysis_tools.measures import ESTIMATE_COLUMNS, Measure
from experiments.analysis_tools.tidy import Rows, Schema
from experiments.analysis_tools.wording import as_sentence, notes
from jaxchild.evaluation import holm

TO_BEAT = "baseline to beat"
ESTIMATES = Schema(
    "estimates", model=str, role=str, metric=str, label=str, scale=str, size=str, chance=float, headline=int,
    **ESTIMATE_COLUMNS,
)  # fmt: skip
CONTRASTS = Schema(
    "contrasts", model=str, reference=str, metric=str, label=str, scale=str, size=str, seeds=int,
    reference_seeds=int, difference=float, low=float, high=float, p=float, p_holm=float, note=str, caveat=str,
)  # fmt: skip


def summary_rows(measures: Sequence[Measure], evaluation: Evaluation) -> Iterator[Rows]:
    """The contrasts are one family of tests, which Holm's method corrects."""
    own, roles = evaluation.own.label, {system.label: "compared" for system in evaluation.compared}
    roles |= {system.label: TO_BEAT for system in evaluation.baselines[:1]}
    references = set(roles)
    for each in measures:
        yield ESTIMATES.rows(
            **_described(each),
            role="own" if each.model == own else roles.get(each.model, "baseline"),
            chance=each.chance,
            headline=each.headline,
            **each.estimate()._asdict(),
        )
    contrasts = [
        (ours, theirs, ours.contrast(theirs))
        for ours in measures
        if ours.model == own and ours.headline
        for theirs in measures
        if theirs.model in references and (theirs.metric, theirs.items) == (ours.metric, ours.items)
    ]
    corrected = holm([found.p for *_, found in contrasts])
    for (ours, theirs, found), p_holm in zip(contrasts, corrected, strict=True):
        yield CONTRASTS.rows(
            **_described(ours),
            reference=theirs.model,
            seeds=len(ours.seeds),
            reference_seeds=len(theirs.seeds),
            **dict(zip(("difference", "low", "high", "p"), found, strict=True)),
            p_holm=p_holm,
            note=notes([found.note, as_sentence(ours.caveat_against(theirs))]),
            caveat=ours.caveat_against(theirs),
        )


def _described(measure: Measure) -> dict[str, str]:
    return {name: getattr(measure, name) for name in ("model", "metric", "label", "scale", "size")}
