"""Minimal pairs: every suite at hand, under our protocol and the paper's."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from data_pipelines import paper_tokenizer, public_credit, public_data, tokenizer_for
from data_pipelines.demo import demo_pairs
from experiments.analyses.contract import WANG, Analysis, Evaluation, File, Metric, Option, Request
from experiments.results.findings import Findings
from experiments.results.measures import FEWEST_ITEMS, OWN, Measure, clustered
from experiments.results.page import Block, Section, Table, score_plot, score_table
from experiments.results.tables import Rows, columns_of, users_columns
from experiments.results.wording import count_range, joined, plain
from jaxchild.errors import InputError
from jaxchild.evaluation import Suite, read_suite, select_pairs
from jaxchild.evaluation.pair_files import First, is_published
from jaxchild.evaluation.pairs import KeptPair, PairSelection, Ties, credits_of, outcomes_of
from jaxchild.evaluation.suites import Pair
from jaxchild.runs.run import Run
from jaxchild.scoring.cache import digest
from jaxchild.scoring.ensemble import Ensemble

if TYPE_CHECKING:
    from pandas import DataFrame

PUBLIC_SUITES = {"zorro": "Zorro", "blimp": "BLiMP"}
PAPER_SUFFIX, SHARED_SUFFIX = "@paper", "-shared"
# Below this, a paradigm's accuracy has a standard error of over 7 points, yet would weigh as much as any.
HEADLINE_PAIRS = 50
_MEANING = (
    "A minimal pair is a grammatical sentence and an ungrammatical twin. A model is right if it finds the "
    "grammatical one more probable. A paradigm is a set of pairs that test one rule."
)
# For each mean over a suite: its metric, and its name in the suite's table.
_MEANS = {
    "headline": ("headline_accuracy", f"paradigms of {HEADLINE_PAIRS} pairs or more"),
    "total": ("accuracy", "every paradigm, as the papers average"),
    "unheard": ("unheard_accuracy", "set apart: pairs with an unheard word"),
}
_OUTCOMES = np.array(["wrong", "tie", "right"])
# A figure with more rows does not fit a page. The report's tables still have every paradigm.
_MOST_ROWS = 30

# A level, and its phenomenon and paradigm if it has them.
Group = tuple[str, str, str]


def open_suite(given: File | Suite, first: First | None = None) -> Suite:
    """Read a suite. `zorro` and `blimp` are downloaded if they are neither paths nor at hand."""
    if isinstance(given, Suite):
        return given
    if (
        given in PUBLIC_SUITES
        and not Path(given).exists()
        and (folder := public_data(str(given), download=True))
    ):
        return replace(read_suite(folder, first), name=str(given))
    return read_suite(Path(given).expanduser(), first)


def stored_suite(suite: Suite, kept: Sequence[int] | None = None) -> dict[str, Any]:
    """A suite as a request holds it. A study gives all its conditions the same pairs through `kept`."""
    if suite.name.endswith(PAPER_SUFFIX):
        raise InputError(
            f"The name '{suite.name}' is taken. A suite is named after its file or folder: rename it."
        )
    content = {"layout": suite.layout, "pairs": suite.pairs, "columns": dict(suite.columns), "kept": kept}
    return {suite.name: content | {"order_is_known": True}}


def _restored(stored: Mapping[str, Any]) -> dict[str, Suite]:
    return {
        name: Suite(
            name, tuple(Pair(*pair) for pair in each["pairs"]), each["layout"], each.get("columns", {})
        )
        for name, each in stored.items()
    }


PAIRS = Option(
    "pairs",
    "--pairs",
    "Minimal pairs: a file, a folder, zorro or blimp.",
    metavar="PATH",
    repeats=True,
    read=lambda given, first: stored_suite(
        open_suite(str(given) if isinstance(given, Path) else given, first)
    ),
    qualifiers=[
        Option(
            "first", "--first", "Which sentence of a pair comes first, in files that do not say.", First, ""
        )
    ],
    restore=_restored,
    stored_as="suites",
)
PAPER_PROTOCOL = Option(
    "paper_protocol", "--paper-protocol", "Score every suite in Wang et al.'s way too.", bool
)


def is_demo(name: str, synthetic: bool) -> bool:
    return synthetic and name.startswith("demo")


def names_at_hand(corpus_name: str, synthetic: bool) -> list[str]:
    """The demo's pairs for the demo, and for real speech the public suites that have been downloaded."""
    if synthetic:
        # A grammar's few words cover next to nothing of the public suites.
        return ["demo"] if is_demo(corpus_name, synthetic) else []
    return [name for name in PUBLIC_SUITES if public_data(name, download=False)]


def suite_at_hand(name: str) -> Suite:
    if folder := name in PUBLIC_SUITES and public_data(name, download=False):
        return replace(read_suite(folder), name=name)
    return Suite.from_paradigms(name, demo_pairs())


@dataclass(frozen=True)
class _PairSet:
    """One suite under one protocol. `kept` pairs count, and the `unheard` hold a word that training lacked."""

    suite: Suite
    in_vocabulary: PairSelection
    kept: PairSelection
    unheard: PairSelection

    @classmethod
    def of(
        cls, run: Run, suite: Suite, heard: Container[str], allowed: Sequence[int] | None = None
    ) -> "_PairSet":
        tokenize = paper_tokenizer() if suite.name.endswith(PAPER_SUFFIX) else tokenizer_for(run.tokenizer)
        known = select_pairs(suite, run.vocabulary, tokenize)
        missed = {word for word in known.known_words if word not in heard}
        is_heard = np.array(
            [missed.isdisjoint(pair.grammatical + pair.ungrammatical) for pair in known.pairs]
        )
        is_allowed = True if allowed is None else np.isin(known.places, allowed)
        if not (is_heard & is_allowed).any():
            raise InputError(f"No pair of '{suite.name}' has only words that were heard in training.")
        return cls(suite, known, known.only(is_heard & is_allowed), known.only(~is_heard & is_allowed))

    @property
    def is_papers(self) -> bool:
        return self.suite.name.endswith(PAPER_SUFFIX)

    @property
    def ties(self) -> Ties:
        return "wrong" if self.is_papers else "half"

    @cached_property
    def pairs(self) -> tuple[KeptPair, ...]:
        """Those that are scored: first the kept ones, then the unheard."""
        return self.kept.pairs + self.unheard.pairs

    @property
    def places(self) -> tuple[int, ...]:
        return self.kept.places + self.unheard.places

    @property
    def written(self) -> list[Pair]:
        return [self.suite.pairs[place] for place in self.places]

    @cached_property
    def digest(self) -> str:
        return digest(self.suite.name, self.places, self.written)

    @cached_property
    def groups(self) -> dict[Group, list[int]]:
        """The places in `pairs` of every mean that the tables have. A paradigm may have none."""
        groups: dict[Group, list[int]] = {(level, "", ""): [] for level in _MEANS}
        groups |= {("phenomenon", row.phenomenon, ""): [] for row in self.kept.coverage}
        groups |= {("paradigm", *row[:2]): [] for row in self.kept.coverage}
        groups["unheard", "", ""] += range(len(self.kept.pairs), len(self.pairs))
        large = {row[:2] for row in self.kept.coverage if row.kept >= HEADLINE_PAIRS}
        for place, pair in enumerate(self.kept.pairs):
            for group in (("total", "", ""), ("phenomenon", pair.phenomenon, ""), ("paradigm", *pair[:2])):
                groups[group].append(place)
            if pair[:2] in large:
                groups["headline", "", ""].append(place)
        return groups


class MinimalPairs(Analysis):
    name, title, place = "pairs", "Minimal pairs", 40
    options = PAIRS, PAPER_PROTOCOL
    tables = "pair_suites", "pair_coverage", "pair_unknown_words", "pair_accuracy", "pair_items"
    item_tables = ("pair_items",)
    method = (
        "A minimal pair was scored if the model had heard all its words and its two sentences' tokens "
        "differed, and a repeated pair was scored once. A pair was right if its grammatical sentence had the "
        "lower summed loss; ties counted half (under Wang et al.'s protocol, as wrong). A suite's headline "
        f"accuracy is the unweighted mean of its paradigms with {HEADLINE_PAIRS} or more such pairs."
    )
    needs_corpus, across_conditions = False, True

    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation)
        request, suites = evaluation.request, self._suites()
        # A suite's protocols are scored together, for they share most of their sentences.
        self._sets: list[list[_PairSet]] = []
        for name, suite in suites.items():
            stored = request.get(PAIRS.key, {}).get(name, {})
            # A request of format 2 has a study's pairs apart from their suites.
            allowed = stored.get("kept", request.get("kept_pairs", {}).get(name))
            if stored and "order_is_known" not in stored and _has_assumed_order(suite):
                self.notices.warnings.append(
                    f"{name}: an earlier release assumed the order of its pairs, and took "
                    f"'{suite.pairs[0].grammatical}' to be grammatical. If it is not, give the suite again "
                    "with --pairs and --first."
                )
            # The paper's tokenizer is English.
            has_both = PAPER_PROTOCOL.of(request) or (suite.layout == "zorro" and evaluation.is_english)
            self._sets.append([])
            for protocol in (name, name + PAPER_SUFFIX) if has_both else (name,):
                with self.notices.attempt(f"Minimal pairs, {protocol}"):
                    self._sets[-1].append(
                        _PairSet.of(self.run, replace(suite, name=protocol), evaluation.heard, allowed)
                    )
        self._own_columns = list(dict.fromkeys(name for suite in suites.values() for name in suite.columns))

    def _suites(self) -> dict[str, Suite]:
        given, at_hand, suites = PAIRS.of(self.evaluation.request, {}), self.evaluation.at_hand, {}
        for name in at_hand or ():
            with self.notices.attempt(f"Minimal pairs, {name}"):
                suites[name] = given.get(name) or suite_at_hand(name)
        if at_hand is not None and not self.run.results["corpus"]["synthetic"]:
            for name in (name for name in PUBLIC_SUITES if name not in (*given, *at_hand)):
                cure = f"It is not on this computer. `jaxchild evaluate RUN --pairs {name}` downloads it."
                self.notices.skip(f"Minimal pairs, {name}", cure)
        return suites | given

    @classmethod
    def check(cls, run: Run, request: Request) -> None:
        for suite in PAIRS.of(request, {}).values():
            _PairSet.of(run, suite, run.vocabulary)

    @property
    def models(self) -> list[Ensemble]:
        evaluation = self.evaluation
        return [evaluation.own, *evaluation.rivals, *evaluation.outsiders, *evaluation.baselines]

    def score(self, ensemble: Ensemble) -> Iterator[tuple[_PairSet, Float[np.ndarray, "seed pair 2"]]]:
        is_ours = ensemble not in self.evaluation.outsiders
        for protocols in self._sets:
            # The paper's protocol is a way to tokenise, and other people's models have their own.
            sets = [each for each in protocols if is_ours or not each.is_papers]
            sentences = [
                text
                for each in sets
                for pair in (each.pairs if is_ours else each.written)
                for text in pair[-2:]
            ]
            if not sentences:
                continue
            # A sentence too long for the model costs its own suite, and no other.
            with self.notices.attempt(f"Minimal pairs, {sets[0].suite.name}, for {ensemble.name}"):
                losses = ensemble.sentence_losses(sentences).reshape(len(ensemble.rows), -1, 2)
                yield from zip(
                    sets,
                    np.split(losses, np.cumsum([len(each.pairs) for each in sets[:-1]], dtype=int), 1),
                    strict=True,
                )

    def measure(self, ensemble: Ensemble) -> Iterator[Measure | Rows | Metric]:
        for pair_set, losses in self.score(ensemble):
            name, credit, outcomes = (
                pair_set.suite.name,
                credits_of(losses, pair_set.ties),
                outcomes_of(losses),
            )
            pairs, written = columns_of(pair_set.pairs), columns_of(pair_set.written)
            blank = [""] * len(pair_set.suite.pairs)
            own_columns = {
                column: [cells[place] for place in pair_set.places]
                for column in self._own_columns
                for cells in [pair_set.suite.columns.get(column, blank)]
            }
            columns = {
                "phenomenon": pairs["phenomenon"],
                "paradigm": pairs["paradigm"],
                "pair": pairs["number"],
                "pair_id": [f"{name.removesuffix(PAPER_SUFFIX)}/{place + 1}" for place in pair_set.places],
                "grammatical": written["grammatical"],
                "ungrammatical": written["ungrammatical"],
                "grammatical_loss": losses[..., 0],
                "ungrammatical_loss": losses[..., 1],
                "margin": losses[..., 1] - losses[..., 0],
                "credit": credit,
                "outcome": _OUTCOMES[outcomes + 1],
                "unheard": np.arange(len(pair_set.pairs)) >= len(pair_set.kept.pairs),
            }
            columns |= users_columns(own_columns, ["suite", *columns])
            whole = Measure.of(
                ensemble, credit, columns, test=pair_set.digest, unit="pairs", key={"suite": name}
            )
            yield from whole.item_rows("pair_items")
            for group, places in pair_set.groups.items():
                mean = _mean(replace(whole, columns={}), pair_set, group, places) if places else None
                counts = {
                    "paradigms": len({pair_set.pairs[place][:2] for place in places}),
                    "pairs": len(places),
                    "right": (outcomes[:, places] == 1).sum(1),
                    "ties": (outcomes[:, places] == 0).sum(1),
                }
                if mean:
                    yield mean
                if group[0] not in ("headline", "unheard"):
                    place = dict(zip(("level", "phenomenon", "paradigm"), group, strict=True))
                    yield whole.seed_rows("pair_accuracy", **place, **counts, accuracy=mean and mean.values)
                if group[0] == "total" and ensemble is self.evaluation.own:
                    for seed, ties in zip(ensemble.rows, counts["ties"].tolist(), strict=True):
                        yield Metric(seed, f"pairs/{name}/pairs", len(places))
                        yield Metric(seed, f"pairs/{name}/ties", ties)

    def describe(self) -> Iterator[Rows]:
        for pair_set in (each for protocols in self._sets for each in protocols):
            name, known, kept = pair_set.suite.name, pair_set.in_vocabulary, pair_set.kept
            yield Rows(
                "pair_suites",
                suite=name,
                ties_count=pair_set.ties,
                pairs=sum(row.pairs for row in kept.coverage),
                kept=len(kept.pairs),
                paradigms=len(kept.coverage),
                paradigms_kept=sum(row.kept > 0 for row in kept.coverage),
                word_types=len(known.known_words) + len(known.unknown_words),
                word_types_known=len(known.known_words),
                in_vocabulary=len(known.pairs),
                unheard=len(pair_set.unheard.pairs),
                unheard_words=" ".join(
                    sorted(word for word in known.known_words if word not in self.evaluation.heard)
                ),
                vocabulary_of=self.evaluation.own.name,
                repeated=known.repeated,
                alike=known.alike,
            )
            yield Rows(
                "pair_coverage",
                suite=name,
                **columns_of(kept.coverage),
                in_vocabulary=[row.kept for row in known.coverage],
                unheard=[row.kept for row in pair_set.unheard.coverage],
                in_headline=[row.kept >= HEADLINE_PAIRS for row in kept.coverage],
            )
            unknown = dict(known.unknown_words.most_common())
            yield Rows("pair_unknown_words", suite=name, word=list(unknown), pairs=list(unknown.values()))

    @classmethod
    def sections(cls, findings: Findings) -> Iterator[Section]:
        for suite in findings.frame("pair_suites").itertuples():
            if measures := findings.of(cls.name, suite=suite.suite):
                coverage = findings.frame("pair_coverage").query("suite == @suite.suite")
                unknown = [
                    row.word
                    for row in findings.frame("pair_unknown_words").itertuples()
                    if row.suite == suite.suite
                ]
                blocks: list[Block] = [
                    *_coverage_text(suite, coverage, unknown),
                    *_accuracy_blocks(measures, findings.frame("pair_accuracy"), coverage),
                ]
                yield Section(f"{cls.title}: {_suite_title(suite.suite)}", blocks)

    @classmethod
    def console(cls, findings: Findings) -> Iterator[str]:
        for suite in findings.frame("pair_suites").itertuples():
            if suite.suite.endswith(PAPER_SUFFIX):
                continue
            if suite.repeated or suite.alike:
                yield (
                    f"{suite.suite}: left out are {suite.repeated:,} repeated pairs, and {suite.alike:,} "
                    "whose two sentences have the same tokens."
                )
            own = [each for each in findings.of(cls.name, suite=suite.suite) if each.role == OWN]
            means = [each for each in own if each.key["level"] in _MEANS]
            if means and not any(each.headline for each in means):
                yield (
                    f"{suite.suite}, {means[0].part}: {means[0].estimate.mean:.1%} of {means[0].size}. "
                    "That is too few for the summary."
                )

    @classmethod
    def cite(cls, findings: Findings) -> list[str]:
        names = {_public_name(each.key["suite"]) for each in findings.of(cls.name)}
        return [WANG, *(public_credit(name) for name in PUBLIC_SUITES if name in names)]


def fixed_answer(pairs: Sequence[Sequence[Sequence[str]]], credit: Float[np.ndarray, "seed pair"]) -> str:
    """What a model prefers in nearly all these (grammatical, ungrammatical) pairs, right or wrong.

    That shows only where nearly all turn on two forms, such as "is" and "are", each right in some.
    """
    places = defaultdict(list)
    for place, (good, bad) in enumerate(pairs):
        if len(good) == len(bad):
            places[tuple(each for each in zip(good, bad, strict=True) if each[0] != each[1])].append(place)
    # For each swap of words, how much more often its right form wins than it does the other way round.
    leans, sizes = {}, []
    for swaps, own in places.items():
        if swaps and (opposite := places.get(tuple(each[::-1] for each in swaps))):
            leans[swaps] = credit[:, own].mean(1) - credit[:, opposite].mean(1)
            sizes.append(len(own))
    if sum(sizes) < max(0.8 * len(pairs), FEWEST_ITEMS):
        return ""
    if np.average(np.abs(list(leans.values())).mean(1), weights=sizes) < 0.8:
        return ""
    favourites = {" ".join(good for good, _ in swaps) for swaps, lean in leans.items() if lean.max() > 0}
    return f"'{favourites.pop()}'" if len(favourites) == 1 else "one form"


def _mean(whole: Measure, pair_set: _PairSet, group: Group, places: Sequence[int]) -> Measure:
    """The mean of these pairs in which each paradigm weighs the same."""
    (level, phenomenon, paradigm), pairs, name = group, pair_set.pairs, pair_set.suite.name
    sizes = Counter(pairs[place][:2] for place in places)
    # A pair that several paradigms have is one item, with the weight that it has in them all.
    firsts: dict[Any, int] = {}
    items = [firsts.setdefault(pairs[place][3:], place) for place in places]
    distinct, paradigms = list(firsts.values()), len(pair_set.kept.coverage)
    metric, part = _MEANS.get(level) or (f"accuracy/{phenomenon}", _row_title(phenomenon, paradigm))
    scope = {
        "headline": f"{len(sizes)} of {paradigms} paradigms",
        "total": f"all {len(sizes)} paradigms that have pairs",
        "unheard": "pairs with an unheard word",
    }.get(level, part)
    title = _suite_title(name.removesuffix(PAPER_SUFFIX))
    protocol = ", by Wang et al.'s protocol" if pair_set.is_papers else ""
    mean = whole.among(
        distinct,
        metric="" if level == "paradigm" else f"pairs/{name}/{metric}",
        label=f"{title} accuracy{protocol}"
        + (f" ({scope})" if paradigms > 1 or level not in ("headline", "total") else ""),
        part=part,
        key={"suite": name, "level": level, "phenomenon": phenomenon, "paradigm": paradigm},
        weights=np.bincount(items, [1 / sizes[pairs[place][:2]] for place in places])[distinct],
        chance=0.5,
        fixed_answer=fixed_answer([pairs[place][3:] for place in distinct], whole.scores[:, distinct]),
        is_recorded=level in _MEANS,
        repeats=pair_set.is_papers,
        **clustered((pairs[place][:2] for place in distinct), "paradigms"),
    )
    # Where no paradigm is large enough by itself, all of them together may be.
    leads = level == "unheard" or (level == "total" and not pair_set.groups["headline", "", ""])
    if pair_set.is_papers or not (level == "headline" or (leads and mean.effective_items >= HEADLINE_PAIRS)):
        return mean
    total, is_unheard = len(pair_set.suite.pairs), level == "unheard"
    limit = f"The score on {title} rests on {len(places):,} of its {total:,} pairs, since only heard words are tested."
    return replace(
        mean,
        headline=True,
        topic=f"grammar with unheard words ({title})" if is_unheard else f"grammar ({title})",
        meaning=_MEANING,
        limit=limit if len(places) < total / 2 and not is_unheard else "",
    )


def _has_assumed_order(suite: Suite) -> bool:
    """Requests before format 3 took the first of two lines to be ungrammatical, as it is in Zorro's files."""
    files = (pairs for _, pairs in groupby(suite.pairs, key=lambda pair: pair.paradigm))
    return suite.layout == "zorro" and not all(
        is_published(text for pair in pairs for text in (pair.ungrammatical, pair.grammatical))
        for pairs in files
    )


def _public_name(suite: str) -> str:
    return suite.removesuffix(PAPER_SUFFIX).removesuffix(SHARED_SUFFIX)


def _suite_title(suite: str) -> str:
    title = PUBLIC_SUITES.get(_public_name(suite), _public_name(suite))
    return f"{title}, by Wang et al.'s protocol" if suite.endswith(PAPER_SUFFIX) else title


def _row_title(phenomenon: str, paradigm: str) -> str:
    is_whole = paradigm in ("", phenomenon)
    return plain(phenomenon if is_whole else f"{phenomenon}: {paradigm.removeprefix(phenomenon + '-')}")


def _coverage_text(suite: Any, coverage: "DataFrame", unknown: Sequence[str]) -> Iterator[str]:
    if suite.suite.endswith(PAPER_SUFFIX):
        yield (
            f"The same suite as Wang et al. scored it, under the name {suite.suite} in the tables: spaCy's tokens "
            "keep their case, so names are unknown words, and a tie is wrong."
        )
    else:
        yield f"{_MEANING} Our models read sentences tokenised as the corpus was, and a tie counts half."
    others, lost = suite.in_vocabulary - suite.kept - suite.unheard, coverage[coverage.kept == 0]
    small = coverage[(coverage.kept > 0) & (coverage.in_headline == 0)]
    lost_names = ", ".join(map(_row_title, lost.phenomenon, lost.paradigm))
    facts = {
        f"Of {suite.pairs:,} pairs, {suite.kept:,} are kept, in {suite.paradigms_kept} of {suite.paradigms} "
        f"paradigms. The vocabulary of {suite.vocabulary_of} has {suite.word_types_known:,} of the suite's "
        f"{suite.word_types:,} words.": True,
        f"Most often missing: {', '.join(unknown[:12])}.": unknown,
        f"Left out are {suite.repeated:,} pairs that repeat an earlier one.": suite.repeated,
        f"Left out are {suite.alike:,} pairs whose two sentences have the same tokens.": suite.alike,
        f"It covers {others:,} more pairs, which another condition's vocabulary does not.": others,
        f"Set apart are {suite.unheard:,} pairs that hold a word of the vocabulary which training never "
        f"had ({suite.unheard_words}).": suite.unheard,
        f"Paradigms left without a pair: {lost_names}.": 0 < len(lost) <= 12,
        f"The headline leaves out paradigms of under {HEADLINE_PAIRS} pairs: here {len(small)}, with "
        f"{small.kept.sum():,} pairs in all.": len(small),
    }
    yield joined(fact for fact, holds in facts.items() if holds)
    if (public := _public_name(suite.suite)) in PUBLIC_SUITES:
        yield public_credit(public)


def _accuracy_blocks(
    measures: Sequence[Measure], by_seed: "DataFrame", coverage: "DataFrame"
) -> Iterator[Block]:
    suite, by_level = measures[0].key["suite"], defaultdict(list)
    for each in measures:
        by_level[each.key["level"]].append(each)
    tied = by_seed[by_seed.suite == suite].groupby(["model", "level", "phenomenon", "paradigm"]).ties
    counts = tied.agg(count_range).to_dict()
    ties = {"ties": lambda each: counts.get((each.model, *list(each.key.values())[1:]), "")}
    # The headline is the total where every paradigm is large.
    levels = [
        level for level in _MEANS if level != "headline" or not coverage.in_headline[coverage.kept > 0].all()
    ]
    means = [each for level in levels for each in by_level[level]]
    yield score_table("Means in which each paradigm weighs the same.", means, "mean of", ties)
    level = next(
        level
        for level in ("paradigm", "phenomenon", "total")
        if len({each.part for each in by_level[level]}) <= _MOST_ROWS
    )
    title, caption = f"minimal pairs, {_suite_title(suite)}", f"Accuracy by {level} (the paper's Figure 16)."
    yield score_plot(f"pairs-{suite}", title, caption, by_level[level], ylabel=f"{level} (pairs)")
    for level in ("phenomenon", "paradigm"):
        yield score_table(f"By {level}.", by_level[level], level, ties, folded=True)
    columns = ["pairs", "kept", *(["unheard"] if coverage.unheard.any() else [])]
    rows = [
        [_row_title(row.phenomenon, row.paradigm), *(f"{getattr(row, name):,}" for name in columns)]
        for row in coverage.itertuples()
    ]
    yield Table(
        "Pairs inside the vocabulary (the paper's Table 6).", ["paradigm", *columns], rows, folded=True
    )
