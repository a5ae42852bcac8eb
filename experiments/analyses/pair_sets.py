"""The minimal pairs that a run takes: the suites, the pairs that it can score, and the means over them."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from data_pipelines import paper_tokenizer, public_data, tokenizer_for
from data_pipelines.demo import demo_pairs
from experiments.analyses.contract import File
from experiments.results.measures import FEWEST_ITEMS, Measure, clustered
from experiments.results.tables import Rows, columns_of
from experiments.results.wording import counted, plain
from jaxchild.errors import InputError
from jaxchild.evaluation import read_suite
from jaxchild.evaluation.agreement import OWN_PAIRS
from jaxchild.evaluation.pair_files import First, is_published
from jaxchild.evaluation.pairs import PairSelection, Ties, select_pairs
from jaxchild.evaluation.spelling import Tokenize
from jaxchild.evaluation.suites import Pair, Suite
from jaxchild.scoring.cache import digest
from jaxchild.scoring.our_models import OurModels

PUBLIC_SUITES = {"zorro": "Zorro", "blimp": "BLiMP", "posh": "PoSH-Bench"}
PAPER_SUFFIX, SHARED_SUFFIX = "@paper", "-shared"
# Below this, a paradigm's accuracy has a standard error of over 7 points, yet would weigh as much as any.
HEADLINE_PAIRS = 50
MEANING = (
    "This test is made of minimal pairs, each a grammatical sentence and an ungrammatical twin. A model is "
    "right if it finds the grammatical one more probable. A paradigm is a set of pairs that test one rule."
)
BY_PAPER = ", by Wang et al.'s protocol"
# For each mean over a suite: its metric, and its name in the suite's table.
MEANS = {
    "headline": ("headline_accuracy", f"paradigms of {HEADLINE_PAIRS} pairs or more"),
    "total": ("accuracy", "every paradigm, as the papers average"),
    "heard": ("heard_accuracy", "pairs of heard words"),
    "unheard": ("unheard_accuracy", "pairs with an unheard word"),
}
Group = tuple[str, str, str]


def open_suite(given: File | Suite, first: First | None = None) -> Suite:
    """Read a suite. A public one is downloaded if its name is no path and it is not at hand."""
    if isinstance(given, Suite):
        return given
    is_public = str(given) in PUBLIC_SUITES and not Path(given).exists()
    if is_public and (folder := public_data(str(given), download=True)):
        return replace(read_suite(folder, first), name=str(given))
    return read_suite(Path(given).expanduser(), first)


def stored_suite(suite: Suite, kept: Sequence[int] | None = None) -> dict[str, Any]:
    """A suite as a request holds it. A study gives all its conditions the same pairs through `kept`."""
    if (name := suite.name).endswith(PAPER_SUFFIX):
        raise InputError(f"The name '{name}' is taken. A suite is named after its file or folder: rename it.")
    content = {"layout": suite.layout, "pairs": suite.pairs, "columns": dict(suite.columns), "kept": kept}
    return {name: content | {"order_is_known": True}}


def restored_suite(name: str, stored: Mapping[str, Any]) -> Suite:
    pairs = tuple(Pair(*pair) for pair in stored["pairs"])
    return Suite(name, pairs, stored["layout"], stored.get("columns", {}))


def is_demo(name: str, synthetic: bool) -> bool:
    return synthetic and name.startswith("demo")


def names_at_hand(corpus_name: str, synthetic: bool, is_english: bool) -> list[str]:
    """The demo's pairs for the demo, and for English speech the public suites that have been downloaded."""
    if synthetic:
        # A grammar's few words cover next to nothing of the public suites.
        return ["demo"] if is_demo(corpus_name, synthetic) else []
    return [name for name in PUBLIC_SUITES if is_english and public_data(name, download=False)]


def suite_at_hand(name: str) -> Suite:
    if folder := name in PUBLIC_SUITES and public_data(name, download=False):
        return replace(read_suite(folder), name=name)
    return Suite.from_paradigms(name, demo_pairs())


def tokenizer_of(suite: Suite, described: Mapping[str, Any]) -> Tokenize:
    """`described` is the corpus's tokenizer."""
    if suite.name.endswith(PAPER_SUFFIX):
        return paper_tokenizer()
    return str.split if suite.layout == OWN_PAIRS else tokenizer_for(described)


def fitting(selection: PairSelection, model: OurModels) -> tuple[PairSelection, str]:
    """The pairs that are not too long for the model, and a sentence on any others."""
    sentences = [sentence for pair in selection.pairs for sentence in pair[-2:]]
    if (fits := model.fits(sentences)).all():
        return selection, ""
    kept, example = fits.reshape(-1, 2).all(axis=1), " ".join(sentences[fits.argmin()])
    problem = (
        f"{selection.name}: {counted(int((~kept).sum()), 'pairs')} left out, for a sentence too long for "
        f"{model.name}, such as '{example}'. Train with a larger model.positions."
    )
    if not kept.any():
        raise InputError(problem)
    return selection.only(list(np.ravel(kept))), problem


class PairSet:
    """One suite under one protocol, for a model that `heard` these words.

    In a study, `allowed` has the places of the pairs that every condition can take.

    Attributes:
        is_open: whether any word can be scored. Pairs with an unheard word are then kept with the others.
        known: the pairs inside the vocabulary.
        kept: those of them that the suite's accuracy covers.
        unheard: those of them with a word that training never had.
        too_long: a sentence on the pairs that the model cannot take, if there are any.
        pairs: all that are scored, as tokens. `written` has their text, and `places` their index.
        groups: by level, phenomenon and paradigm, the indices in `pairs` of each mean. It may have none.
    """

    def __init__(
        self, model: OurModels, suite: Suite, heard: Container[str], allowed: Sequence[int] | None = None
    ) -> None:
        self.suite, self.name, self.is_papers = suite, suite.name, suite.name.endswith(PAPER_SUFFIX)
        self.ties: Ties = "wrong" if self.is_papers else "half"
        # Beside a study's model of whole words, one of subwords is scored as if it knew only those too.
        is_cut = allowed is not None and suite.name.endswith(SHARED_SUFFIX)
        vocabulary = model.vocabulary.whole_words if is_cut else model.vocabulary
        self.is_open = vocabulary.is_open
        self.known = known = select_pairs(suite, vocabulary, tokenizer_of(suite, model.tokenizer()))
        usable, self.too_long = fitting(known, model)
        self._too_long = len(known.pairs) - len(usable.pairs)
        if allowed is not None:
            usable = usable.only(np.isin(usable.places, allowed).tolist())
        self.unheard_words = {word for word in known.known_words if word not in heard}
        missed = self.unheard_words.union(known.unknown_words)
        is_heard = [missed.isdisjoint((*good, *bad)) for *_, good, bad in usable.pairs]
        self.unheard = usable.only([not each for each in is_heard])
        self.kept = usable if self.is_open else usable.only(is_heard)
        if not self.kept.pairs:
            raise InputError(f"No pair of '{suite.name}' has only words that were heard in training.")
        self.pairs, self.places = self.kept.pairs, self.kept.places
        if not self.is_open:
            self.pairs, self.places = self.pairs + self.unheard.pairs, self.places + self.unheard.places
        self.is_unheard = np.isin(self.places, self.unheard.places)
        self.written = [suite.pairs[place] for place in self.places]
        self.columns = {name: {at: own[at] for at in self.places} for name, own in suite.columns.items()}
        self.groups, self._checksum = self._groups(), digest(suite.name, suite.pairs)
        self._design = cache(self._items)

    def _groups(self) -> dict[Group, list[int]]:
        groups: dict[Group, list[int]] = {(level, "", ""): [] for level in MEANS}
        groups |= {("phenomenon", row.phenomenon, ""): [] for row in self.known.coverage}
        groups |= {("paradigm", *row[:2]): [] for row in self.known.coverage}
        groups["unheard", "", ""] += np.flatnonzero(self.is_unheard).tolist()
        if self.is_open:
            groups["heard", "", ""] += np.flatnonzero(~self.is_unheard).tolist()
        large = {row[:2] for row in self.kept.coverage if row.kept >= HEADLINE_PAIRS}
        for index, pair in enumerate(self.kept.pairs):
            for group in (("total", "", ""), ("phenomenon", pair.phenomenon, ""), ("paradigm", *pair[:2])):
                groups[group].append(index)
            if pair[:2] in large:
                groups["headline", "", ""].append(index)
        return groups

    def _items(self, group: Group) -> tuple[list[int], int, dict[str, Any]]:
        """A group's distinct pairs, its number of paradigms, and the design that every model's mean has."""
        pairs, indices = self.pairs, self.groups[group]
        sizes, firsts = Counter(pairs[index][:2] for index in indices), dict[Any, int]()
        # A pair that several paradigms have is one item, with the weight that it has in them all.
        items = [firsts.setdefault(pairs[index][3:], index) for index in indices]
        distinct = list(firsts.values())
        if self.suite.layout == OWN_PAIRS:
            design = clustered((self.columns["session"][self.places[each]] for each in distinct), "sessions")
        else:
            design = clustered((pairs[index][:2] for index in distinct), "paradigms")
        design["test"] = digest(self._checksum, np.array(self.places)[indices])
        design["weights"] = np.bincount(items, [1 / sizes[pairs[index][:2]] for index in indices])[distinct]
        return distinct, len(sizes), design

    def mean(self, whole: Measure, group: Group) -> Measure:
        """One group's mean, in which each paradigm weighs the same."""
        (level, phenomenon, paradigm), (distinct, present, design) = group, self._design(group)
        habit = fixed_answer([self.pairs[index][3:] for index in distinct], whole.scores[:, distinct])
        roles = {"is_recorded": level in MEANS, "repeats": self.is_papers}
        mean = whole.among(distinct, fixed_answer=habit, **roles, **design)
        paradigms = len(self.kept.coverage)
        metric, part = MEANS.get(level) or (f"accuracy/{phenomenon}", row_title(phenomenon, paradigm))
        if level == "unheard" and not self.is_open:
            part = f"set apart: {part}"
        title, protocol = suite_title(self.name), BY_PAPER if self.is_papers else ""
        scopes = {"headline": f"{present} of {paradigms} paradigms", "total": "all paradigms with pairs"}
        scope = "" if level in scopes and paradigms == 1 else f" ({scopes.get(level, part)})"
        metric = "" if level == "paradigm" else f"pairs/{self.name}/{metric}"
        label = f"{title} accuracy{protocol}{scope}"
        mean = mean.named(metric, label, part, level=level, phenomenon=phenomenon, paradigm=paradigm)
        # Where no paradigm is large enough by itself, all of them together may be.
        is_only_mean = level == "total" and not self.groups["headline", "", ""]
        may_lead = is_only_mean or (level == "unheard" and not self.is_open)
        leads = level == "headline" or (may_lead and mean.effective_items >= HEADLINE_PAIRS)
        if self.is_papers or not leads:
            return mean
        if level == "unheard":
            return mean.explained(f"grammar with unheard words ({title})", MEANING)
        used, total = len(self.groups[group]), len(self.suite.pairs)
        limit = f"{title} is scored on {used:,} of its {total:,} pairs, since only heard words are tested."
        is_few = used < total / 2 and not self.is_open and self.suite.layout != OWN_PAIRS
        return mean.explained(f"grammar ({title})", MEANING, limit if is_few else "")

    def coverage_rows(self, model: str) -> Iterator[Rows]:
        known, coverage = self.known, self.kept.coverage
        yield Rows(
            "pair_suites",
            suite=self.name,
            ties_count=self.ties,
            pairs=sum(row.pairs for row in coverage),
            kept=len(self.kept.pairs),
            paradigms=len(coverage),
            paradigms_kept=sum(row.kept > 0 for row in coverage),
            word_types=len(known.known_words) + len(known.unknown_words),
            word_types_known=len(known.known_words),
            in_vocabulary=len(known.pairs),
            unheard=len(self.unheard.pairs),
            unheard_words=" ".join(sorted(self.unheard_words)),
            vocabulary_of=model,
            repeated=known.repeated,
            alike=known.alike,
            too_long=self._too_long,
            any_word=self.is_open,
        )
        others = {"in_vocabulary": known, "unheard": self.unheard}
        counts = {name: [row.kept for row in each.coverage] for name, each in others.items()}
        is_large = [row.kept >= HEADLINE_PAIRS for row in coverage]
        yield Rows("pair_coverage", suite=self.name, **columns_of(coverage), **counts, in_headline=is_large)
        unknown = dict(known.unknown_words.most_common())
        yield Rows("pair_unknown_words", suite=self.name, word=list(unknown), pairs=list(unknown.values()))


def fixed_answer(pairs: Sequence[Sequence[Sequence[str]]], credit: Float[np.ndarray, "seed pair"]) -> str:
    """What a model prefers in nearly all these (grammatical, ungrammatical) pairs, right or wrong.

    That shows only where nearly all turn on two forms, such as "is" and "are", each right in some.
    """
    places: dict[tuple[tuple[str, str], ...], list[int]] = {}
    for place, (good, bad) in enumerate(pairs):
        if len(good) == len(bad):
            swaps = tuple(each for each in zip(good, bad, strict=True) if each[0] != each[1])
            places.setdefault(swaps, []).append(place)
    # For each swap of words, how much more often its right form wins than it does the other way round.
    leans, sizes = {}, []
    for swaps, own in places.items():
        if swaps and (opposite := places.get(tuple((bad, good) for good, bad in swaps))):
            leans[swaps] = credit[:, own].mean(1) - credit[:, opposite].mean(1)
            sizes.append(len(own))
    if sum(sizes) < max(0.8 * len(pairs), FEWEST_ITEMS):
        return ""
    if np.average(np.abs(list(leans.values())).mean(1), weights=sizes) < 0.8:
        return ""
    favourites = {" ".join(good for good, _ in swaps) for swaps, lean in leans.items() if lean.max() > 0}
    return f"'{favourites.pop()}'" if len(favourites) == 1 else "one form"


def has_assumed_order(suite: Suite) -> bool:
    """Requests before format 3 took the first of two lines to be ungrammatical, as it is in Zorro's files."""
    files = (pairs for _, pairs in groupby(suite.pairs, key=lambda pair: pair.paradigm))
    lines = ((text for pair in pairs for text in (pair.ungrammatical, pair.grammatical)) for pairs in files)
    return suite.layout == "zorro" and not all(map(is_published, lines))


def public_name(suite: str) -> str:
    return suite.removesuffix(PAPER_SUFFIX).removesuffix(SHARED_SUFFIX)


def suite_title(suite: str) -> str:
    if suite == OWN_PAIRS:
        return "own-word agreement"
    return PUBLIC_SUITES.get(public_name(suite), f"‘{public_name(suite)}’")


def row_title(phenomenon: str, paradigm: str) -> str:
    is_whole = paradigm in ("", phenomenon)
    return plain(phenomenon if is_whole else f"{phenomenon}: {paradigm.removeprefix(phenomenon + '-')}")
