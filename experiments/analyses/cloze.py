"""The cloze test: does the model expect a noun or a verb in each blank?"""

from collections.abc import Iterator

from experiments.analysis_tools.blocks import Section, Table
from experiments.analysis_tools.cache import digest
from experiments.analysis_tools.context import Evaluation
from experiments.analysis_tools.contract import Analysis
from experiments.analysis_tools.measures import Measure, by_session, clustered
from experiments.analysis_tools.request import Request
from experiments.analysis_tools.scoring import NounShares
from experiments.analysis_tools.sources import WANG
from experiments.analysis_tools.summary import ESTIMATES
from experiments.analysis_tools.systems import Key, System
from experiments.analysis_tools.tidy import Read, Rows, Schema
from experiments.analysis_tools.wording import estimate_cells, interval_note, on_scale
from jaxchild.evaluation import make_clozes
from jaxchild.evaluation.cloze import TOLERANCE, ClozeAnswer, ClozeResults, check_tolerance, gather_answers
from jaxchild.runs.run import Run

CLOZE = Schema(
    "cloze", model=str, seed=int, set=str, scored_by=str, clozes=int, noun_clozes=int, accuracy=float,
    low=float, high=float, majority=float,
)  # fmt: skip
ITEMS = Schema(
    "cloze_items", model=str, seed=int, set=str, utterance=int, position=int, cloze=str, word=str,
    word_class=str, predicted=str, credit=float, noun_probability=float, error_bound=float,
)  # fmt: skip
FILLERS = Schema("cloze_fillers", word=str, word_class=str)
# Each set's metric and label.
_SETS = {
    "all": ("cloze_accuracy", "noun or verb cloze"),
    "robustness": ("cloze_robust_accuracy", "cloze, typical words only"),
}


class ClozeTest(Analysis):
    name, title, tables = "cloze", "Cloze", (CLOZE, ITEMS, FILLERS)
    method = (
        "In the cloze test, a noun or verb was blanked in each validation utterance that training lacked, "
        "every unambiguous noun and verb was tried in its place, and the model answered with the more "
        "probable class."
    )
    sources = (WANG,)
    is_slow = True

    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation)
        self._cloze_set = make_clozes(self.run.corpus, self.run.vocabulary)
        tolerance = evaluation.request.cloze_tolerance
        self._tolerance = TOLERANCE if tolerance is None else tolerance

    @classmethod
    def applies(cls, evaluation: Evaluation) -> bool:
        # A grammar's words have no tags.
        return super().applies(evaluation) and not evaluation.run.config.architecture.generates_data

    @classmethod
    def check(cls, run: Run, request: Request) -> None:
        check_tolerance(request.cloze_tolerance or 0)

    def questions(self, system: System) -> list[NounShares]:
        return [NounShares(self._cloze_set, self._tolerance, system.images("val"))]

    def _results(self, system: System) -> Iterator[tuple[Key, str, ClozeResults]]:
        for key, shares in system.answers(*self.questions(system)):
            numbers = iter(shares.tolist())
            results = gather_answers(
                [ClozeAnswer(cloze, *next(numbers)) for _ in range(1 + cloze.is_typical)]
                for cloze in self._cloze_set.clozes
            )
            yield key, "all", results
            if results.robust:
                yield key, "robustness", results.robust

    def measures(self, system: System) -> Iterator[Measure]:
        credits: dict[str, list[list[float]]] = {}
        latest, validation = {}, self.run.corpus.split("val")
        for _, name, results in self._results(system):
            credits.setdefault(name, []).append([answer.credit for answer in results.answers])
            latest[name] = results
        for name, results in latest.items():
            clozes, (metric, label) = [answer.cloze for answer in results.answers], _SETS[name]
            places = [cloze.utterance for cloze in clozes]
            yield Measure.of(
                system,
                credits[name],
                metric=metric,
                label=label,
                items=digest(clozes, sorted(self._cloze_set.fillers.items())),
                unit="clozes",
                chance=results.majority,
                **(by_session(validation[place] for place in places) or clustered(places, "utterances")),
            )

    def rows(self) -> Iterator[Rows]:
        fillers = self._cloze_set.fillers
        yield FILLERS.rows(word=list(fillers), word_class=list(fillers.values()))
        for system in self.systems:
            for key, name, results in self._results(system):
                clozes = [answer.cloze for answer in results.answers]
                yield CLOZE.rows(
                    **key,
                    set=name,
                    scored_by="blank" if system.config.objective == "masked" else "utterance",
                    clozes=len(clozes),
                    noun_clozes=sum(cloze.word_class == "noun" for cloze in clozes),
                    **{
                        column: getattr(results, column) for column in ("accuracy", "low", "high", "majority")
                    },
                )
                yield ITEMS.rows(
                    **key,
                    set=name,
                    utterance=[cloze.utterance + 1 for cloze in clozes],
                    position=[cloze.position + 1 for cloze in clozes],
                    cloze=list(map(str, clozes)),
                    word=[cloze.word for cloze in clozes],
                    word_class=[cloze.word_class for cloze in clozes],
                    **{
                        column: [getattr(answer, column) for answer in results.answers]
                        for column in ("predicted", "credit", "noun_probability", "error_bound")
                    },
                )

    @classmethod
    def sections(cls, read: Read) -> Iterator[Section]:
        scores, estimates, fillers = read(CLOZE), read(ESTIMATES), read(FILLERS).word_class.value_counts()
        nouns = scores.groupby("set").noun_clozes.first()
        shown = {name: estimates[estimates.metric == _SETS[name][0]] for name in scores["set"].unique()}
        rows = [
            [
                name,
                row.model,
                row.size,
                f"{nouns[name]:,}",
                *estimate_cells(row),
                on_scale(row.chance, "share"),
            ]
            for name, own in shown.items()
            for row in own.itertuples()
        ]
        header = ["set", "model", "items", "of them nouns", "accuracy % (SD)", "95% interval", "majority %"]
        blocks = [
            "A noun or a verb is blanked in a validation utterance that training lacks. Each of "
            f"{fillers['noun']:,} nouns and {fillers['verb']:,} verbs is tried in its place, and the model "
            "answers with the class whose words make the utterance more probable in all. The robustness "
            "set leaves out forms of be and do, and other atypical words. Majority always gives the "
            "commoner class.",
            "A masked model is scored by its prediction at the blank."
            if "blank" in set(scores.scored_by)
            else None,
            Table(f"Noun or verb? {interval_note(shown['all'].seeds)}", header, rows, 3),
        ]
        yield Section(cls.title, blocks)
