"""What an analysis declares, and what it is given. Commands, reports and studies ask nothing else."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

from experiments.results.findings import Findings
from experiments.results.folder import DerivedFolder
from experiments.results.measures import Measure
from experiments.results.page import Block, Section, Table, score_table
from experiments.results.tables import Rows
from experiments.results.wording import Notices
from jaxchild.data.vocabulary import SPECIAL_WORDS, Vocabulary
from jaxchild.errors import InputError
from jaxchild.evaluation.word_classes import is_english
from jaxchild.models.contract import CausalModel, LanguageModel, Matcher, Transducer
from jaxchild.runs.run import Run
from jaxchild.scoring.ensemble import Ensemble
from jaxchild.scoring.our_models import OurModels

if TYPE_CHECKING:
    from jaxchild.runs.experiment import Experiment

File = str | os.PathLike[str]
# What the user asked for, as JSON. It holds the contents of their files, not paths, so that a run can move.
Request = Mapping[str, Any]
RunOrPlan: TypeAlias = "Run | Experiment"

WANG = "Wang, Vong, Kim and Lake (2023), Finding Structure in One Child's Linguistic Experience"
MCCOY = "McCoy, Frank and Linzen (2020), Does Syntax Need to Grow on Trees?"
FRANK = (
    "Frank, Mathis, Gussine, Stowe and Vindiola, Question Formation, Neural Networks and the Poverty of the "
    "Stimulus"
)
_KINDS: dict[type, str] = {
    LanguageModel: "language models",
    CausalModel: "language models that predict each word from those before it",
    Transducer: "models that answer cues",
    Matcher: "models that match words with images, such as contrastive and joint",
}


@dataclass(frozen=True)
class Option:
    """An option of an analysis. `run`, `evaluate`, `study`, a study's file and Python all take it.

    Attributes:
        flag: its name in the commands, such as --my-items. In Python and in a study's file it is my_items.
        kind: the type of one value on the command line. A `Path` in a study's file is relative to that file.
        repeats: whether it takes several values, which add to those that the run remembers.
        read: from one value to JSON. It raises `InputError` for a bad one. An option that repeats gives
            either one entry of a list, or a dictionary of entries by name.
        qualifiers: options that say how to read this one. `read` gets them as keywords.
        restore: from all its JSON to what the analysis works with.
        keyword, stored_as: its name in Python and its key in `request.json`, if not those of the flag.
        is_remembered: false for one that must be asked for each time.
    """

    flag: str
    help: str
    kind: Any = Path
    metavar: str = "FILE"
    repeats: bool = False
    read: Callable[..., Any] = lambda value: value
    qualifiers: Sequence["Option"] = ()
    restore: Callable[[Any], Any] = lambda stored: stored
    keyword: str = ""
    stored_as: str = ""
    is_remembered: bool = True

    @property
    def name(self) -> str:
        return self.keyword or self.flag.removeprefix("--").replace("-", "_")

    @property
    def key(self) -> str:
        return self.stored_as or self.name

    def of(self, request: Request, default: Any = None) -> Any:
        """What the request holds for this option, or `default` if it was never given."""
        return self.restore(request[self.key]) if self.key in request else default


class Metric(NamedTuple):
    """A number for `results.json` that is not the mean of a measure."""

    seed: int | None
    name: str
    value: float | None


@dataclass(eq=False)
class Evaluation:
    """One evaluation of a run: what was asked for, and the models to score.

    Attributes:
        at_hand: the suites of pairs that are scored unasked, or None if only those asked for are wanted.
        own: the run's model, with all its seeds.
        baselines: n-grams of the run's corpus, if it has that. The first is the one to beat.
        untrained: the run's seeds at their initial weights, in a list that is empty for an n-gram.
        compared: the run's controls, and the runs that `--compare` named.
        outsiders: other people's models, which take sentences only as they were written.
        runs: for each of our models, by name, the run whose data it was trained on.
        analyses: those that apply and have chosen their items.
        measures: those that have been made so far.
    """

    run: Run
    request: Request
    skip: Collection[str]
    at_hand: Sequence[str] | None
    folder: DerivedFolder

    def __post_init__(self) -> None:
        run, self.cache, self.notices = self.run, self.folder.path / "cache", Notices()
        self.is_english = takes_english_tests(run)
        self.own = run.ensemble(cache=self.cache)
        self.baselines = run.baselines(self.cache) if run.has_corpus and run.is_a(LanguageModel) else []
        self.untrained = [run.untrained(cache=self.cache)] if self.own.seeds else []
        self.compared: list[OurModels] = []
        self.outsiders: list[Ensemble] = []
        self.runs = {each.name: run for each in (self.own, *self.baselines)}
        self.analyses: list[Analysis] = []
        self.measures: list[Measure] = []

    @cached_property
    def heard(self) -> Vocabulary:
        """The words of the vocabulary that occur in training. Its ids are not the model's."""
        # What a study adds to some conditions is meant to be tested in all.
        words = {*self.run.heard_words, *self.request.get("added_words", ()), *SPECIAL_WORDS}
        words -= set(self.request.get("unheard_words", ()))
        return Vocabulary(word for word in self.run.vocabulary.whole_words.words if word in words)

    @property
    def rivals(self) -> list[OurModels]:
        """The compared language models that know the same words, or any, and so can take the same items."""
        words = set(self.run.vocabulary.words)
        models = (each for each in self.compared if each.is_a(LanguageModel))
        return [each for each in models if each.vocabulary.is_open or set(each.vocabulary.words) == words]

    def score(self, ensemble: Ensemble, analyses: Sequence["Analysis"]) -> None:
        """Store all the scores that these analyses need, loading each seed's weights only once."""
        for part in ensemble.parts():
            for analysis in analyses:
                # The analysis meets the same refusal when it makes its measures, and reports it then.
                with suppress(InputError):
                    for _ in analysis.score(part):
                        pass


class Analysis:
    """One question about a run. A subclass, in a file of this folder, is all that a new analysis needs.

    In `prepare` or later, an `InputError` skips the analysis, and its message tells the user why.
    """

    name: ClassVar[str]
    """What `--skip` and `--follow` call it."""
    title: ClassVar[str]
    place: ClassVar[int] = 80
    """The report's sections are in this order."""
    kind: ClassVar[type] = LanguageModel
    """The kind of model that it tests."""
    options: ClassVar[Sequence[Option]] = ()
    tables: ClassVar[Sequence[str]] = ()
    item_tables: ClassVar[Sequence[str]] = ()
    """Those of its tables that have a row for each seed and item. A study joins them across its runs."""
    private_files: ClassVar[str] = ""
    """A pattern for its files that may show a user's recordings, which are deleted by the next evaluation."""
    method: ClassVar[str] = ""
    """Its sentences in the report's methods."""
    sources: ClassVar[Sequence[str]] = ()
    """What a paper that reports it should cite."""
    needs_corpus: ClassVar[bool] = True
    has_baselines: ClassVar[bool] = True
    """Whether the n-grams take its test too."""
    is_slow: ClassVar[bool] = False
    """A slow analysis has learning curves only if `--follow` names it."""
    across_conditions: ClassVar[bool] = False
    """Whether a study shows its sections once, with the conditions side by side."""

    def __init__(self, evaluation: Evaluation) -> None:
        self.evaluation, self.run, self.notices = evaluation, evaluation.run, evaluation.notices
        self.request, self.own = evaluation.request, evaluation.own
        self.models: list[Any] = [self.own, *(evaluation.baselines if self.has_baselines else ())]

    @classmethod
    def refusal(cls, model: RunOrPlan) -> str:
        """Why its options are of no use with this model, as in "--pairs is for language models", or ""."""
        return "" if model.is_a(cls.kind) else f"is for {_KINDS[cls.kind]}"

    @classmethod
    def check(cls, run: Run, request: Request) -> None:
        """Refuse what the user has just asked of this run and cannot have, before anything is written."""

    @classmethod
    def check_before_training(cls, experiment: "Experiment", request: Request) -> None:
        """The same for a run that is yet to be trained."""

    def applies(self) -> bool:
        return not self.refusal(self.run)

    def prepare(self) -> None:
        """Choose the test items, and add to `models` any others that should take them."""

    def score(self, ensemble: Any) -> Iterable[Any]:
        """Make every call to the model. The answers are stored, so `measure` can ask again at no cost."""
        return ()

    def measure(self, ensemble: Any) -> Iterable[Measure | Rows | Metric]:
        """One model's rows of tables, and its measures, which become estimates, contrasts and curves."""
        return ()

    def describe(self) -> Iterable[Measure | Rows]:
        """What is made once, after all measures: tables about the items, or about several models."""
        return ()

    @classmethod
    def sections(cls, findings: Findings) -> Iterable[Section]:
        """Its part of the report. By default, one section with its `blocks`."""
        return [Section(cls.title, list(cls.blocks(findings)))]

    @classmethod
    def blocks(cls, findings: Findings) -> Iterable[Block]:
        """The text, tables and figures of its section. By default, its method and a table of its measures."""
        return [cls.method, score_table("Scores.", findings.of(cls.name))]

    @classmethod
    def conclusion(cls, findings: Findings) -> str:
        """A sentence for the top of a run's report, where a contrast with a baseline would not say it."""
        return ""

    @classmethod
    def console(cls, findings: Findings) -> Iterable[str | Table]:
        """What the terminal shows of it, beyond the summary."""
        return ()

    @classmethod
    def methods(cls, findings: Findings) -> str:
        """Its `method`, with anything that holds only for these findings."""
        return cls.method

    @classmethod
    def cite(cls, findings: Findings) -> Iterable[str]:
        return cls.sources


def analyses_defined(parent: type[Analysis] = Analysis) -> list[type[Analysis]]:
    """Every subclass that has a name, in the report's order."""
    found = [each for child in parent.__subclasses__() for each in (child, *analyses_defined(child))]
    return sorted((each for each in found if "name" in vars(each)), key=lambda each: (each.place, each.name))


def takes_english_tests(run: Run) -> bool:
    # A grammar's words are about equally common, so the commonest say little of its language.
    return run.results["corpus"]["synthetic"] or is_english(run.vocabulary.whole_words.words)
