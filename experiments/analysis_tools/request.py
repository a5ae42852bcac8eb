"""What the user asked to have evaluated. It is kept in the run, so that a later evaluation adds to it."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

from data_pipelines import public_data, tokenizer_for
from data_pipelines.vision.trial_images import TrialSet, open_trials
from jaxchild.errors import DamagedFile, InputError
from jaxchild.evaluation import (
    Trial,
    read_acquisition_ages,
    read_animacy,
    read_categories,
    read_region_suite,
    read_six_way,
)
from jaxchild.evaluation.formulas import parse_formula
from jaxchild.evaluation.pair_files import First, is_published
from jaxchild.evaluation.region_suites import RegionSuite
from jaxchild.evaluation.spelling import lower_case, word_in
from jaxchild.evaluation.suites import Pair, Suite, read_suite
from jaxchild.files import read_versioned_json, write_versioned_json
from jaxchild.runs.run import Run

FORMAT = 3
REQUEST_FILE = "request.json"
PUBLIC_SUITES = ("zorro", "blimp")
PAPER_SUFFIX = "@paper"
OWN_ITEMS = "own_words"

File = str | os.PathLike[str]
_Named = TypeVar("_Named", Suite, RegionSuite, TrialSet)


@dataclass(frozen=True)
class Request:
    """It holds the contents of the user's files, not their paths, so that a run can move.

    A study gives all its conditions the same test items through `unheard_words` and `kept_pairs`, which has,
    for a suite's name, the places of the pairs that may be scored. `frames_from` has the folders of the media
    if frames are to be shown, and is the one thing that must be asked for each time. `assumed_order` names
    the suites that an earlier release read from lines of text, taking the ungrammatical sentence to be first.
    """

    suites: dict[str, Suite] = field(default_factory=dict)
    paper_protocol: bool = False
    blanks: list[str] = field(default_factory=list)
    categories: dict[str, list[str]] = field(default_factory=dict)
    animacy: dict[str, float] = field(default_factory=dict)
    compare: list[str] = field(default_factory=list)
    cloze_tolerance: float | None = None
    acquisition_ages: dict[str, float] = field(default_factory=dict)
    region_suites: dict[str, RegionSuite] = field(default_factory=dict)
    follow: list[str] = field(default_factory=list)
    kept_pairs: dict[str, list[int]] = field(default_factory=dict)
    unheard_words: list[str] = field(default_factory=list)
    six_way: dict[str, list[list[str]]] = field(default_factory=dict)
    trials: dict[str, TrialSet] = field(default_factory=dict)
    frames_from: list[str] | None = None
    assumed_order: list[str] = field(default_factory=list)

    @property
    def needs_a_language_model(self) -> bool:
        return replace(self, follow=[], compare=[], trials={}, frames_from=None) != Request()

    @classmethod
    def from_files(
        cls,
        pairs: Sequence[File | Suite],
        categories: File | None = None,
        animacy: File | None = None,
        wordbank: File | None = None,
        region_suites: Sequence[File | RegionSuite] = (),
        six_way: Sequence[File] = (),
        first: First | None = None,
    ) -> "Request":
        if first and not pairs:
            raise InputError("--first gives the order of the sentences in --pairs. Give that too.")
        regions = (
            each if isinstance(each, RegionSuite) else read_region_suite(each) for each in region_suites
        )
        return cls(
            read_suites(pairs, first),
            categories=read_categories(categories, _any_language) if categories else {},
            animacy=read_animacy(animacy, _any_language) if animacy else {},
            acquisition_ages=read_acquisition_ages(wordbank, _any_language) if wordbank else {},
            region_suites=_by_name(regions),
            six_way=_read_six_way(six_way),
        )

    def with_trials(
        self,
        sources: Sequence[File],
        encoder: File | None = None,
        words: Mapping[str, str] | None = None,
        shrink: bool = False,
        media: Sequence[File] = (),
    ) -> "Request":
        if not sources and (encoder or words or shrink):
            raise InputError(
                "--trial-encoder, --trial-word and --shrink-trials apply to --trials. Give it too."
            )
        places = [Path(each).expanduser() for each in media]
        for place in (place for place in places if not place.exists()):
            raise InputError(f"--media {place} does not exist. Give a folder of videos or images.")
        return replace(
            self, trials=_by_name(open_trials(each, places, encoder, words, shrink) for each in sources)
        )

    def spelled_for(self, run: Run) -> "Request":
        """Return the request with its lists' words as the run's corpus spells them."""
        words = {*self.animacy, *self.acquisition_ages}.union(*self.categories.values())
        spelled = {word: word_in(tokenizer_for(run.tokenizer), word) for word in words}

        def unambiguous(values: Mapping[str, float]) -> dict[str, float]:
            entries = Counter(map(spelled.get, values))
            return {spelled[word]: value for word, value in values.items() if entries[spelled[word]] == 1}

        return replace(
            self,
            categories={name: [spelled[word] for word in own] for name, own in self.categories.items()},
            animacy=unambiguous(self.animacy),
            acquisition_ages=unambiguous(self.acquisition_ages),
        )

    def adding(self, newer: "Request") -> "Request":
        return Request(
            self.suites | newer.suites,
            self.paper_protocol or newer.paper_protocol,
            list(dict.fromkeys(self.blanks + newer.blanks)),
            newer.categories or self.categories,
            newer.animacy or self.animacy,
            list(dict.fromkeys(self.compare + newer.compare)),
            self.cloze_tolerance if newer.cloze_tolerance is None else newer.cloze_tolerance,
            newer.acquisition_ages or self.acquisition_ages,
            self.region_suites | newer.region_suites,
            list(dict.fromkeys(self.follow + newer.follow)),
            {name: kept for name, kept in self.kept_pairs.items() if name not in newer.suites}
            | newer.kept_pairs,
            newer.unheard_words or self.unheard_words,
            self.six_way | newer.six_way,
            self.trials | newer.trials,
            newer.frames_from,
            [name for name in self.assumed_order if name not in newer.suites],
        )

    def as_json(self) -> dict[str, Any]:
        return {entry.name: getattr(self, entry.name) for entry in fields(self)} | {
            "suites": {
                name: {"layout": each.layout, "pairs": each.pairs} for name, each in self.suites.items()
            },
            "region_suites": {name: region_suite_json(each) for name, each in self.region_suites.items()},
            "trials": {name: asdict(each) for name, each in self.trials.items()},
        }

    def save(self, folder: Path) -> None:
        write_versioned_json(folder / REQUEST_FILE, {"format": FORMAT, **self.as_json()})

    @classmethod
    def load(cls, folder: Path) -> "Request":
        content = read_versioned_json(folder / REQUEST_FILE, "evaluation", FORMAT)
        stored_format = content.pop("format")
        try:
            suites = {
                name: Suite(name, tuple(Pair(*pair) for pair in suite["pairs"]), suite["layout"])
                for name, suite in content.pop("suites").items()
            }
            regions = {
                name: _region_suite(name, each) for name, each in content.pop("region_suites", {}).items()
            }
            trials = {name: _trial_set(each) for name, each in content.pop("trials", {}).items()}
            if stored_format < 3:
                content["assumed_order"] = [name for name, each in suites.items() if _was_assumed(each)]
            return cls(suites, region_suites=regions, trials=trials, **content)
        except (KeyError, TypeError, AttributeError):
            raise DamagedFile(f"{folder / REQUEST_FILE} is damaged.") from None


def _was_assumed(suite: Suite) -> bool:
    files = (pairs for _, pairs in groupby(suite.pairs, key=lambda pair: pair.paradigm))
    return suite.layout == "zorro" and not all(
        is_published(text for pair in pairs for text in (pair.ungrammatical, pair.grammatical))
        for pairs in files
    )


def _any_language(word: str) -> str:
    """Lower case, except for I, whose small letter has no dot in Turkish. `spelled_for` does the rest."""
    return "I".join(map(lower_case, unicodedata.normalize("NFC", word).split("I")))


def _trial_set(stored: Mapping[str, Any]) -> TrialSet:
    trials = [
        Trial(word, target, tuple(foils), tuple(words)) for word, target, foils, words in stored["trials"]
    ]
    return TrialSet(**{**stored, "trials": trials})


def _read_six_way(paths: Sequence[File]) -> dict[str, list[list[str]]]:
    read = {Path(path).stem: [list(map(" ".join, item)) for item in read_six_way(path)] for path in paths}
    if len(read) < len(paths) or OWN_ITEMS in read:
        raise InputError("Six-way items are named after their file, and that name is taken. Rename it.")
    return read


def region_suite_json(suite: RegionSuite) -> dict[str, Any]:
    return {
        "items": suite.items,
        "conditions": suite.conditions,
        "regions": dict(suite.regions),
        "sentences": [[*key, dict(texts)] for key, texts in suite.sentences.items()],
        "predictions": [formula.text for formula in suite.predictions],
        "metric": suite.metric,
    }


def _region_suite(name: str, stored: Mapping[str, Any]) -> RegionSuite:
    return RegionSuite(
        name,
        tuple(stored["items"]),
        tuple(stored["conditions"]),
        stored["regions"],
        {(item, condition): texts for item, condition, texts in stored["sentences"]},
        tuple(map(parse_formula, stored["predictions"])),
        stored["metric"],
    )


def read_suites(given: Sequence[File | Suite], first: First | None = None) -> dict[str, Suite]:
    """Read each suite. `zorro` and `blimp` are downloaded if they are neither paths nor at hand."""
    return _by_name(each if isinstance(each, Suite) else _read_suite(each, first) for each in given)


def _read_suite(name_or_path: File, first: First | None) -> Suite:
    path = Path(name_or_path).expanduser()
    is_public = name_or_path in PUBLIC_SUITES and not path.exists()
    return (is_public and public_suite(str(name_or_path), download=True, first=first)) or read_suite(
        path, first
    )


def _by_name(suites: Iterable[_Named]) -> dict[str, _Named]:
    named: dict[str, _Named] = {}
    for suite in suites:
        if suite.name.endswith(PAPER_SUFFIX) or named.setdefault(suite.name, suite) != suite:
            raise InputError(
                f"The name '{suite.name}' is taken. A suite is named after its file or folder: rename it."
            )
    return named


def public_suite(name: str, *, download: bool, first: First | None = None) -> Suite | None:
    folder = public_data(name, download=download)
    return replace(read_suite(folder, first), name=name) if folder else None
