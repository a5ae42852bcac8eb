"""Every seed on McCoy, Frank & Linzen's (2020) tasks, beside the spread of their hundred runs."""

from collections.abc import Iterator
from functools import partial
from statistics import fmean

from experiments.analysis_tools.blocks import Block, Plot, Section, Table
from experiments.analysis_tools.context import Evaluation
from experiments.analysis_tools.contract import Analysis
from experiments.analysis_tools.scoring import Outputs
from experiments.analysis_tools.sources import MCCOY
from experiments.analysis_tools.systems import System, has_corpus
from experiments.analysis_tools.tidy import Read, Rows, Schema
from experiments.analysis_tools.wording import MISSING
from experiments.analysis_tools.written import TestInputs
from experiments.figures.seeds import draw_every_seed
from jaxchild.evaluation import judge_tense

SEEDS = Schema("every_seed", model=str, seed=int, task=str, variant=str, test=float, generalisation=float)
_PREFIX = "mccoy2020/"
_AXES = {"questions": "fronts the main auxiliary", "tense": "main verb agrees with the subject"}
# The least, the quartiles and the most of the authors' 100 runs, in percent: test, then generalisation.
_PUBLISHED = {
    ("questions", "SRN"): ((0, 0, 0, 0, 0), (25, 44, 49, 50, 57)),
    ("questions", "GRU"): ((72, 84, 88, 90, 95), (0, 1, 1, 3, 10)),
    ("questions", "LSTM"): ((82, 91, 94, 96, 98), (0, 1, 2, 3, 12)),
    ("questions", "GRU, location attention"): ((63, 76, 77, 88, 100), (38, 63, 79, 90, 98)),
    ("questions", "LSTM, location attention"): ((92, 97, 98, 99, 100), (0, 1, 5, 17, 59)),
    ("tense", "SRN"): ((0, 0, 0, 0, 0), (2, 5, 6, 6, 7)),
    ("tense", "GRU"): ((64, 85, 91, 93, 97), (1, 3, 4, 6, 32)),
    ("tense", "LSTM"): ((84, 94, 96, 97, 99), (0, 2, 4, 6, 26)),
}


class EverySeed(Analysis):
    name, title, tables = "seeds", "Every seed, beside the published runs", (SEEDS,)
    sources, across_conditions = (MCCOY,), True

    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation)
        self._inputs = TestInputs(self.run.corpus)

    @classmethod
    def applies(cls, evaluation: Evaluation) -> bool:
        return has_corpus(evaluation.run) and evaluation.run.corpus.provenance.get("task", "").startswith(
            _PREFIX
        )

    def questions(self, system: System) -> list[Outputs]:
        return [self._inputs.question]

    def rows(self) -> Iterator[Rows]:
        task, config = self.run.corpus.provenance["task"].removeprefix(_PREFIX), self.run.config
        for key, answers in self._inputs.written(self.evaluation.own):
            is_hierarchical = (
                judge_tense(each.target, each.output) == "subject"
                if task == "tense"
                else each.output[:1] == each.target[:1]
                for each in answers
                if each.group == "gen"
            )
            yield SEEDS.rows(
                **key,
                task=task,
                variant=config.architecture.variant(config.model),
                test=fmean(each.output == each.target for each in answers if each.group == "test"),
                generalisation=fmean(is_hierarchical),
            )

    @classmethod
    def sections(cls, read: Read) -> Iterator[Section]:
        seeds, rows, published = read(SEEDS), [], {}
        for (task, model, variant), own in seeds.groupby(["task", "model", "variant"], sort=False):
            cells = []
            if theirs := _PUBLISHED.get((task, variant)):
                published[model] = theirs
            for place, name in enumerate(("test", "generalisation")):
                cells.append("{1:.1f} ({0:.1f} to {2:.1f})".format(*100 * own[name].quantile([0, 0.5, 1])))
                cells.append("{2} ({0} to {4})".format(*theirs[place]) if theirs else MISSING)
            rows.append([task, model, str(len(own)), *cells])
        about = "The published runs are McCoy et al.'s 100 of that architecture, with their recipe and data."
        header = ("task", "model", "seeds", "test, exact %", "published", "hierarchical %", "published")
        draw = partial(draw_every_seed, seeds=seeds, published=published, axis_names=_AXES)
        blocks: list[Block] = [
            Plot("every_seed", "every seed", f"Each dot is one of our seeds. {about}", draw),
            Table(f"Medians, with the lowest and the highest seed. {about}", header, rows, 2),
        ]
        yield Section(cls.title, blocks)
