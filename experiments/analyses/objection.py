"""The bigram objection: does the model prefer the right question, and on account of which two words?"""

from collections.abc import Iterator, Sequence
from statistics import fmean

from experiments.analysis_tools.blocks import Block, Section, Table
from experiments.analysis_tools.cache import digest
from experiments.analysis_tools.context import Evaluation
from experiments.analysis_tools.contract import Analysis, Estimated
from experiments.analysis_tools.measures import ESTIMATE_COLUMNS, Measure, clustered
from experiments.analysis_tools.scoring import TokenLosses
from experiments.analysis_tools.systems import Key, System
from experiments.analysis_tools.tidy import Read, Row, Rows, Schema, columns_of
from experiments.analysis_tools.wording import MISSING, estimate_cells, interval_note, mean_and_sd, plain
from jaxchild.errors import InputError
from jaxchild.evaluation import objection_pairs
from jaxchild.evaluation.objection import (
    PARTS,
    TEMPLATES,
    ObjectionVerdict,
    bigrams,
    judge_objection,
    objection_sentences,
)
from jaxchild.evaluation.statistics import mean_of_shares

_BIGRAMS: dict[str, type] = {"grammatical_bigram": str, "ungrammatical_bigram": str}
ACCURACY = Schema(
    "objection", model=str, seed=int, kind=str, pairs=int, accuracy=float, low=float, high=float
)
KIND_ESTIMATES = Schema("objection_estimates", model=str, kind=str, **ESTIMATE_COLUMNS)
MARGINS = Schema(
    "objection_parts",
    model=str,
    seed=int,
    kind=str,
    pairs=int,
    part=str,
    **_BIGRAMS,
    margin=float,
    decides=float,
)
ITEMS = Schema(
    "objection_items", model=str, seed=int, kind=str, grammatical=str, ungrammatical=str, margin=float,
    **{f"{part}_margin": float for part in PARTS}, deciding=str, **_BIGRAMS,
)  # fmt: skip


class Objection(Analysis):
    name, title = "objection", "The bigram objection"
    tables = ACCURACY, KIND_ESTIMATES, MARGINS, ITEMS
    method = (
        "Questions with a relative clause in the subject were set against those that front the first "
        "auxiliary, in up to 200 pairs of each kind made from templates, and clustered by their verb."
    )
    sources = ("Reali and Christiansen (2005)", "Kam et al. (2005)")
    needs_corpus, across_conditions = False, True

    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation)
        if not evaluation.is_english:
            raise InputError("Its questions are English, and the corpus is not.")
        self._pairs = objection_pairs(evaluation.heard)
        self._question = TokenLosses(self.run.vocabulary.encode(objection_sentences(self._pairs)))

    def questions(self, system: System) -> list[TokenLosses]:
        return [self._question]

    def _verdicts(self, system: System) -> Iterator[tuple[Key, str, list[ObjectionVerdict]]]:
        for key, losses in system.answers(self._question):
            verdicts = judge_objection(self._pairs, losses)
            for kind in TEMPLATES:
                if own := [verdict for verdict in verdicts if verdict.pair.kind == kind]:
                    yield key, kind, own

    def measures(self, system: System) -> Iterator[Measure]:
        credits: dict[str, list[list[float]]] = {}
        for _, kind, verdicts in self._verdicts(system):
            credits.setdefault(kind, []).append([verdict.credit for verdict in verdicts])
        for kind, scores in credits.items():
            pairs = [pair for pair in self._pairs if pair.kind == kind]
            yield Measure.of(
                system,
                scores,
                metric=f"objection/{kind}",
                label=f"{plain(kind)} questions",
                items=digest(pairs),
                unit="pairs",
                chance=0.5,
                # Hundreds of pairs share a few verbs, and the verb is the word that moves.
                **clustered((pair.grammatical[pair.place + 1] for pair in pairs), "verbs"),
            )

    def rows(self) -> Iterator[Rows | Estimated]:
        for system in self.systems:
            for measure in self.measures(system):
                kind = measure.metric.removeprefix("objection/")
                yield Estimated(KIND_ESTIMATES, {"kind": kind}, measure)
            for key, kind, verdicts in self._verdicts(system):
                yield ITEMS.rows(**key, **columns_of(list(map(_item, verdicts))))
                yield from _kind_rows({**key, "kind": kind, "pairs": len(verdicts)}, verdicts)

    @classmethod
    def sections(cls, read: Read) -> Iterator[Section]:
        estimates, margins = read(KIND_ESTIMATES), read(MARGINS)
        accuracies = [
            [TEMPLATES[kind], row.model, str(row.items), *estimate_cells(row)]
            for kind, own in estimates.groupby("kind", sort=False)
            for row in own.itertuples()
        ]
        models, parts = list(margins.model.unique()), []
        for (kind, good, bad), own in margins.groupby(["kind", *_BIGRAMS], sort=False):
            cells = {
                model: f"{mean_and_sd(seeds.margin, 2, 1)}; {seeds.decides.mean():.0%}"
                for model, seeds in own.groupby("model")
            }
            parts.append(
                [plain(kind), good or "all other words", bad, *(cells.get(each, MISSING) for each in models)]
            )
        blocks: list[Block] = [
            "Each question is set against the one that fronts the first auxiliary: 'is the boy who is "
            "smoking crazy' against 'is the boy who smoking is crazy'. The objection is that one common "
            "bigram, 'who is', settles subject relatives, and that nothing so local settles object "
            "relatives.",
            Table(
                "How often the right question has the lower loss; chance is 50%. "
                + interval_note(estimates.seeds),
                ("question", "model", "pairs", "accuracy % (SD)", "95% interval"),
                accuracies,
                2,
            ),
            Table(
                "Which bigram decides. Each cell has that word's mean margin for the right question in nats "
                "(SD), and the share of pairs in which it pushes hardest towards the outcome. A network also "
                "reads beyond the bigram.",
                ("kind", "right question", "wrong question", *models),
                parts,
                3,
            ),
        ]
        yield Section(cls.title, blocks if accuracies else [])


def _kind_rows(key: Row, verdicts: Sequence[ObjectionVerdict]) -> Iterator[Rows]:
    accuracy, low, high = mean_of_shares([sum(verdict.credit for verdict in verdicts)], [len(verdicts)])
    yield ACCURACY.rows(**key, accuracy=accuracy, low=low, high=high)
    for part in PARTS:
        yield MARGINS.rows(
            **key,
            part=part,
            **dict(
                zip(
                    _BIGRAMS,
                    bigrams(TEMPLATES[key["kind"]].split(), verdicts[0].pair.place, part),
                    strict=True,
                )
            ),
            margin=fmean(verdict.margins[part] for verdict in verdicts),
            decides=fmean(verdict.deciding == part for verdict in verdicts),
        )


def _item(verdict: ObjectionVerdict) -> Row:
    pair = verdict.pair
    return {
        "kind": pair.kind,
        "grammatical": " ".join(pair.grammatical),
        "ungrammatical": " ".join(pair.ungrammatical),
        "margin": verdict.margin,
        **{f"{part}_margin": margin for part, margin in verdict.margins.items()},
        "deciding": verdict.deciding,
        **dict(zip(_BIGRAMS, bigrams(pair.grammatical, pair.place, verdict.deciding or "rest"), strict=True)),
    }
