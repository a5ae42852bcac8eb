"""What an analysis is given: the run, what was asked for, and the models to score."""

from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from experiments.analysis_tools.folder import EvaluationFolder
from experiments.analysis_tools.notices import Notices
from experiments.analysis_tools.request import Request
from experiments.analysis_tools.systems import (
    System,
    has_corpus,
    is_language_model,
    run_label,
    seed_warnings,
    takes_english_tests,
    unheard_words,
)
from jaxchild.data.vocabulary import Vocabulary
from jaxchild.errors import InputError
from jaxchild.runs.folder import CONTROLS
from jaxchild.runs.run import Run, load_run


class Evaluation:
    """One evaluation of a run.

    Attributes:
        at_hand: the suites of pairs that are scored unasked, or None if only those asked for are wanted.
        is_english: whether the tests that are written in English speak of its corpus.
        own: the run's model, with all its seeds.
        baselines: n-grams of the run's corpus. A run without its corpus has none.
        controls: the runs that were trained to be read against this one.
        compared: the controls, and the runs that `--compare` named.
        analyses: those that apply and have chosen their items.
    """

    def __init__(
        self,
        run: Run,
        request: Request,
        skip: Collection[str],
        at_hand: Sequence[str] | None,
        folder: EvaluationFolder,
    ) -> None:
        self.run, self.skip, self.at_hand, self.folder = run, skip, at_hand, folder
        self.request = request.spelled_for(run)
        self.notices, self.is_english = Notices(), takes_english_tests(run)
        self.own = System.of(run, run_label(run), folder.cache)
        self.notices.warnings += seed_warnings(run, "This run") + _image_warnings(run)
        has_baselines = has_corpus(run) and is_language_model(run)
        self.baselines = self.own.baselines() if has_baselines else []
        self.compared: list[System] = []
        for path in compared_folders(run, request):
            with self.notices.attempt(f"The comparison with {path}"):
                self.compared.append(self._open(path))
        self.controls = [each for each in self.compared if each.run.path.parent == run.path / CONTROLS]
        self.analyses: list[Any] = []

    @cached_property
    def heard(self) -> Vocabulary:
        """The words that training held. Its ids are not the model's."""
        vocabulary, unheard = self.run.vocabulary, set(self.request.unheard_words)
        if has_corpus(self.run):
            unheard |= unheard_words(vocabulary, self.run.ids("train"))
        return Vocabulary(word for word in vocabulary.words if word not in unheard)

    @property
    def rivals(self) -> list[System]:
        """The compared runs that know the same words, and so can take the same test items."""
        words = set(self.run.vocabulary.words)
        return [other for other in self.language_models if set(other.run.vocabulary.words) == words]

    @property
    def language_models(self) -> list[System]:
        """Those of the compared runs that score sentences."""
        return [other for other in self.compared if is_language_model(other.run)]

    def _open(self, path: Path) -> System:
        other = load_run(path)
        check_tests_in_common(self.run, other)
        # Two runs of one preset, or in folders of one name, must not be averaged as one model.
        taken = {system.label for system in (self.own, *self.baselines, *self.compared)}
        mark = " SYNTHETIC" * (other.results["corpus"]["synthetic"] > self.run.results["corpus"]["synthetic"])
        names = (f"{run_label(other)}{place}{mark}" for place in ("", f" ({path.name})", f" ({path})"))
        system = System.of(other, next(name for name in names if name not in taken), self.folder.cache)
        self.notices.warnings += seed_warnings(other, system.label)
        return system


def check_tests_in_common(run: Run, other: Run) -> None:
    both = run, other
    if not (
        all(map(is_language_model, both)) or all(each.config.architecture.matches_images for each in both)
    ):
        raise InputError(
            f"{other.path} holds another kind of model, and takes none of the same tests. Name another run."
        )


def compared_folders(run: Run, request: Request) -> list[Path]:
    controls = [path for name in run.config.controls() if (path := run.path / CONTROLS / name).exists()]
    known = {path.resolve() for path in controls}
    return controls + [path for path in map(Path, request.compare) if path.resolve() not in known]


def _image_warnings(run: Run) -> list[str]:
    if not (features := run.results["corpus"].get("features")):
        return []
    notices = []
    if features["encoder"].get("synthetic"):
        notices.append(f"The image features are SYNTHETIC: {features['encoder']['name']}.")
    if missing := [f"{count:,} in {split}" for split, count in features["without_frames"].items() if count]:
        notices.append(
            f"Some utterances have no frame ({', '.join(missing)}). They get the mean image, which dilutes "
            "any gain."
        )
    return notices
