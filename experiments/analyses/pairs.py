"""Minimal pairs: every suite at hand, under our protocol and the paper's."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from data_pipelines import paper_tokenizer, public_credit, public_data, tokenizer_for
from data_pipelines.demo import demo_pairs
from experiments.analyses.contract import WANG, Analysis, File, Metric, Option, Request
from experiments.results.findings import Findings
from experiments.results.measures import FEWEST_ITEMS, OWN, Measure, clustered
from experiments.results.page import Block, Section, Table, score_plot, score_table
from experiments.results.tables import Rows, columns_of, grouped, users_columns
from experiments.results.wording import count_range, counted, plain
from jaxchild.errors import InputError
from jaxchild.evaluation import read_suite
from jaxchild.evaluation.pair_files import First, is_published
from jaxchild.evaluation.pairs import Ties, credits_of, outcomes_of, select_pairs
from jaxchild.evaluation.suites import Pair, Suite
from jaxchild.runs.run import Run
from jaxchild.scoring.cache import digest
from jaxchild.scoring.ensemble import Ensemble

PUBLIC_SUITES = {"zorro": "Zorro", "blimp": "BLiMP"}
PAPER_SUFFIX, SHARED_SUFFIX = "@paper", "-shared"
# Below this, a paradigm's accuracy has a standard error of over 7 points, yet would weigh as much as any.
HEADLINE_PAIRS = 50
_MEANING = (
    "This test is made of minimal pairs, each a grammatical sentence and an ungrammatical twin. A model is "
    "right if it finds the grammatical one more probable. A paradigm is a set of pairs that test one rule."
)
_BY_PAPER = ", by Wang et al.'s protocol"
# For each mean over a suite: its metric, and its name in the suite's table.
_MEANS = {
    "headline": ("headline_accuracy", f"paradigms of {HEADLINE_PAIRS} pairs or more"),
    "total": ("accuracy", "every paradigm, as the papers average"),
    "unheard": ("unheard_accuracy", "set apart: pairs with an unheard word"),
}
_OUTCOMES = np.array(["wrong", "tie", "right"])
# A figure with more rows does not fit a page. The report's tables still have every paradigm.
_MOST_ROWS = 30

Losses = Float[np.ndarray, "seed pair 2"]
# A user's columns: by name, each item's cell.
Columns = Mapping[str, Mapping[Any, str]]


def open_suite(given: File | Suite, first: First | None = None) -> Suite:
    """Read a suite. `zorro` and `blimp` are downloaded if they are neither paths nor at hand."""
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


def _restored(name: str, stored: Mapping[str, Any]) -> Suite:
    pairs = tuple(Pair(*pair) for pair in stored["pairs"])
    return Suite(name, pairs, stored["layout"], stored.get("columns", {}))


_FIRST = Option("--first", "Which of a pair is first, in files that do not say.", First, "")
PAIRS = Option(
    "--pairs",
    "Minimal pairs: a file, a folder, zorro or blimp.",
    metavar="PATH",
    repeats=True,
    read=lambda given, first: stored_suite(open_suite(given, first)),
    qualifiers=[_FIRST],
    restore=lambda stored: {name: _restored(name, each) for name, each in stored.items()},
    stored_as="suites",
)
PAPER_PROTOCOL = Option("--paper-protocol", "Also score pairs as Wang et al. did.", bool)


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


def users_cells(
    suites: Mapping[Any, Columns], suite: Any, items: Sequence[Any], ours: Iterable[str]
) -> dict[str, list[Any]]:
    """The user's columns for these items of one suite. A column has one type in all the `suites`."""
    cells = defaultdict[str, dict[Any, str]](dict)
    for each, columns in suites.items():
        for name, own in columns.items():
            cells[name] |= {(each, item): cell for item, cell in own.items()}
    typed = users_columns({name: list(own.values()) for name, own in cells.items()}, ours)
    found = {}
    for (name, values), keys in zip(typed.items(), cells.values(), strict=True):
        by_item = dict(zip(keys, values, strict=True))
        found[name] = [by_item.get((suite, item)) for item in items]
    return found


class _PairSet:
    """One suite under one protocol.

    Attributes:
        known: the pairs inside the vocabulary. The `kept` count. The `unheard` hold an unheard word.
        pairs: the kept and then the unheard, as tokens. `written` has their text, and `places` their index.
        groups: by level, phenomenon and paradigm, the indices in `pairs` of each mean. It may have none.
    """

    def __init__(self, run: Run, suite: Suite, heard: Container[str], allowed: Sequence[int] | None) -> None:
        self.suite, self.name, self.is_papers = suite, suite.name, suite.name.endswith(PAPER_SUFFIX)
        self.ties: Ties = "wrong" if self.is_papers else "half"
        tokenize = paper_tokenizer() if self.is_papers else tokenizer_for(run.tokenizer)
        self.known = known = select_pairs(suite, run.vocabulary, tokenize)
        self.unheard_words = missed = {word for word in known.known_words if word not in heard}
        is_heard = np.array([missed.isdisjoint((*good, *bad)) for *_, good, bad in known.pairs])
        is_allowed = True if allowed is None else np.isin(known.places, allowed)
        self.kept, self.unheard = (known.only(list(own & is_allowed)) for own in (is_heard, ~is_heard))
        if not self.kept.pairs:
            raise InputError(f"No pair of '{suite.name}' has only words that were heard in training.")
        self.pairs, self.places = self.kept.pairs + self.unheard.pairs, self.kept.places + self.unheard.places
        self.written = [suite.pairs[place] for place in self.places]
        self.columns = {name: {at: own[at] for at in self.places} for name, own in suite.columns.items()}
        self._checksum = digest(suite.name, suite.pairs)
        self.groups: dict[tuple[str, str, str], list[int]] = {(level, "", ""): [] for level in _MEANS}
        self.groups |= {("phenomenon", row.phenomenon, ""): [] for row in known.coverage}
        self.groups |= {("paradigm", *row[:2]): [] for row in known.coverage}
        self.groups["unheard", "", ""] += range(len(self.kept.pairs), len(self.pairs))
        large = {row[:2] for row in self.kept.coverage if row.kept >= HEADLINE_PAIRS}
        for index, pair in enumerate(self.kept.pairs):
            for group in (("total", "", ""), ("phenomenon", pair.phenomenon, ""), ("paradigm", *pair[:2])):
                self.groups[group].append(index)
            if pair[:2] in large:
                self.groups["headline", "", ""].append(index)

    def mean(self, whole: Measure, level: str, phenomenon: str, paradigm: str) -> Measure:
        """One group's mean, in which each paradigm weighs the same."""
        pairs, indices = self.pairs, self.groups[level, phenomenon, paradigm]
        sizes, firsts = Counter(pairs[index][:2] for index in indices), dict[Any, int]()
        # A pair that several paradigms have is one item, with the weight that it has in them all.
        items = [firsts.setdefault(pairs[index][3:], index) for index in indices]
        distinct, paradigms = list(firsts.values()), len(self.kept.coverage)
        mean = whole.among(
            distinct,
            test=digest(self._checksum, np.array(self.places)[indices]),
            weights=np.bincount(items, [1 / sizes[pairs[index][:2]] for index in indices])[distinct],
            fixed_answer=fixed_answer([pairs[index][3:] for index in distinct], whole.scores[:, distinct]),
            is_recorded=level in _MEANS,
            repeats=self.is_papers,
            **clustered((pairs[index][:2] for index in distinct), "paradigms"),
        )
        metric, part = _MEANS.get(level) or (f"accuracy/{phenomenon}", _row_title(phenomenon, paradigm))
        title, protocol = _title(self.name), _BY_PAPER if self.is_papers else ""
        scopes = {"headline": f"{len(sizes)} of {paradigms} paradigms", "total": "all paradigms with pairs"}
        scope = "" if level in scopes and paradigms == 1 else f" ({scopes.get(level, part)})"
        metric = "" if level == "paradigm" else f"pairs/{self.name}/{metric}"
        label = f"{title} accuracy{protocol}{scope}"
        mean = mean.named(metric, label, part, level=level, phenomenon=phenomenon, paradigm=paradigm)
        # Where no paradigm is large enough by itself, all of them together may be.
        may_lead = level == "unheard" or (level == "total" and not self.groups["headline", "", ""])
        leads = level == "headline" or (may_lead and mean.effective_items >= HEADLINE_PAIRS)
        if self.is_papers or not leads:
            return mean
        if level == "unheard":
            return mean.explained(f"grammar with unheard words ({title})", _MEANING)
        used, total = len(indices), len(self.suite.pairs)
        limit = f"{title} is scored on {used:,} of its {total:,} pairs, since only heard words are tested."
        return mean.explained(f"grammar ({title})", _MEANING, limit if used < total / 2 else "")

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
        )
        others = {"in_vocabulary": known, "unheard": self.unheard}
        counts = {name: [row.kept for row in each.coverage] for name, each in others.items()}
        is_large = [row.kept >= HEADLINE_PAIRS for row in coverage]
        yield Rows("pair_coverage", suite=self.name, **columns_of(coverage), **counts, in_headline=is_large)
        unknown = dict(known.unknown_words.most_common())
        yield Rows("pair_unknown_words", suite=self.name, word=list(unknown), pairs=list(unknown.values()))


class MinimalPairs(Analysis):
    name, title, place, options = "pairs", "Minimal pairs", 40, (PAIRS, PAPER_PROTOCOL)
    tables = "pair_suites", "pair_coverage", "pair_unknown_words", "pair_accuracy", "pair_items"
    method = (
        "A minimal pair was scored if the model had heard all its words and its two sentences' tokens "
        "differed, and a repeated pair was scored once. A pair was right if its grammatical sentence had the "
        "lower summed loss; ties counted half (under Wang et al.'s protocol, as wrong). A suite's headline "
        f"accuracy is the unweighted mean of its paradigms with {HEADLINE_PAIRS} or more such pairs."
    )
    item_tables, needs_corpus, across_conditions = ("pair_items",), False, True

    def prepare(self) -> None:
        evaluation, request, self._sets = self.evaluation, self.request, list[_PairSet]()
        self.models = [self.own, *evaluation.rivals, *evaluation.outsiders, *evaluation.baselines]
        for name, suite in self._suites().items():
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
            for each in (suite, replace(suite, name=name + PAPER_SUFFIX)) if has_both else (suite,):
                with self.notices.attempt(f"Minimal pairs, {each.name}"):
                    self._sets.append(_PairSet(self.run, each, evaluation.heard, allowed))

    def _suites(self) -> dict[str, Suite]:
        given, at_hand, suites = PAIRS.of(self.request, {}), self.evaluation.at_hand, {}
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
            _PairSet(run, suite, run.vocabulary, None)

    def score(self, ensemble: Ensemble) -> Iterator[tuple[_PairSet, Losses]]:
        # Other people's models take the text as it was written. The paper's protocol is a way to tokenise it.
        is_ours = ensemble not in self.evaluation.outsiders
        taken = (each for each in self._sets if is_ours or not each.is_papers)
        # A suite's protocols are scored together, for they share most of their sentences.
        for name, sets in grouped(taken, lambda each: each.name.removesuffix(PAPER_SUFFIX)).items():
            pairs = [pair for each in sets for pair in (each.pairs if is_ours else each.written)]
            # A sentence too long for the model costs its own suite, and no other.
            with self.notices.attempt(f"Minimal pairs, {name}, for {ensemble.name}"):
                losses = ensemble.sentence_losses([text for pair in pairs for text in pair[-2:]])
                parts = np.split(losses.reshape(len(losses), -1, 2), [len(sets[0].pairs)], axis=1)
                yield from zip(sets, parts, strict=False)

    def measure(self, ensemble: Ensemble) -> Iterator[Measure | Rows | Metric]:
        for pair_set, losses in self.score(ensemble):
            name, credit, outcomes = pair_set.name, credits_of(losses, pair_set.ties), outcomes_of(losses)
            whole = Measure.of(ensemble, credit, test="", unit="pairs", chance=0.5, key={"suite": name})
            if ensemble.step is None:
                items = Measure.of(ensemble, credit, self._columns(pair_set, losses), test="", unit="pairs")
                yield from replace(items, key=whole.key).item_rows("pair_items")
            for group, indices in pair_set.groups.items():
                place = dict(zip(("level", "phenomenon", "paradigm"), group, strict=True))
                if mean := indices and pair_set.mean(whole, *group):
                    yield mean
                right, ties = ((outcomes[:, indices] == outcome).sum(1) for outcome in (1, 0))
                paradigms = len({pair_set.pairs[index][:2] for index in indices})
                counts = {"paradigms": paradigms, "pairs": len(indices), "right": right, "ties": ties}
                if group[0] not in ("headline", "unheard"):
                    accuracy = mean.values if mean else None
                    yield whole.seed_rows("pair_accuracy", **place, **counts, accuracy=accuracy)
                if group[0] == "total" and ensemble is self.own:
                    for seed, tied in zip(ensemble.rows, ties.tolist(), strict=True):
                        yield Metric(seed, f"pairs/{name}/pairs", len(indices))
                        yield Metric(seed, f"pairs/{name}/ties", tied)

    def _columns(self, pair_set: _PairSet, losses: Losses) -> dict[str, Any]:
        """Those of `pair_items`: ours, then the user's."""
        name, written = pair_set.name.removesuffix(PAPER_SUFFIX), columns_of(pair_set.written)
        columns = {
            "phenomenon": written["phenomenon"],
            "paradigm": written["paradigm"],
            "pair": [pair.number for pair in pair_set.pairs],
            "pair_id": [f"{name}/{place + 1}" for place in pair_set.places],
            "grammatical": written["grammatical"],
            "ungrammatical": written["ungrammatical"],
            "grammatical_loss": losses[..., 0],
            "ungrammatical_loss": losses[..., 1],
            "margin": losses[..., 1] - losses[..., 0],
            "credit": credits_of(losses, pair_set.ties),
            "outcome": _OUTCOMES[outcomes_of(losses) + 1],
            "unheard": np.arange(len(pair_set.pairs)) >= len(pair_set.kept.pairs),
        }
        by_set = {each: each.columns for each in self._sets}
        return columns | users_cells(by_set, pair_set, pair_set.places, ["suite", *columns])

    def describe(self) -> Iterator[Rows]:
        return (rows for each in self._sets for rows in each.coverage_rows(self.own.name))

    @classmethod
    def sections(cls, findings: Findings) -> Iterator[Section]:
        for suite in findings.rows("pair_suites"):
            if findings.of(cls.name, suite=(name := suite.suite)):
                title = f"{cls.title}: {_title(name)}{_BY_PAPER if name.endswith(PAPER_SUFFIX) else ''}"
                yield Section(title, list(_blocks(findings, suite, title)))

    @classmethod
    def console(cls, findings: Findings) -> Iterator[str]:
        for suite in (each for each in findings.rows("pair_suites") if not each.suite.endswith(PAPER_SUFFIX)):
            if left_out := " ".join(_left_out(suite)):
                yield f"{suite.suite}: {left_out}"
            own = [each for each in findings.of(cls.name, suite=suite.suite) if each.role == OWN]
            if own and not any(each.headline for each in own):
                yield f"{own[0].label}: {own[0].estimate.mean:.1%} of {own[0].size}, too few for the summary."

    @classmethod
    def cite(cls, findings: Findings) -> list[str]:
        names = {_public_name(each.key["suite"]) for each in findings.of(cls.name)}
        return [WANG, *(public_credit(name) for name in PUBLIC_SUITES if name in names)]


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


def _has_assumed_order(suite: Suite) -> bool:
    """Requests before format 3 took the first of two lines to be ungrammatical, as it is in Zorro's files."""
    files = (pairs for _, pairs in groupby(suite.pairs, key=lambda pair: pair.paradigm))
    lines = ((text for pair in pairs for text in (pair.ungrammatical, pair.grammatical)) for pairs in files)
    return suite.layout == "zorro" and not all(map(is_published, lines))


def _public_name(suite: str) -> str:
    return suite.removesuffix(PAPER_SUFFIX).removesuffix(SHARED_SUFFIX)


def _title(suite: str) -> str:
    return PUBLIC_SUITES.get(_public_name(suite), f"‘{_public_name(suite)}’")


def _row_title(phenomenon: str, paradigm: str) -> str:
    is_whole = paradigm in ("", phenomenon)
    return plain(phenomenon if is_whole else f"{phenomenon}: {paradigm.removeprefix(phenomenon + '-')}")


def _left_out(suite: Any) -> Iterator[str]:
    if suite.repeated:
        yield f"Left out for repeating an earlier one: {counted(suite.repeated, 'pairs')}."
    if suite.alike:
        yield f"Left out for having the same tokens in both sentences: {counted(suite.alike, 'pairs')}."


def _coverage_text(findings: Findings, suite: Any, coverage: Sequence[Any]) -> Iterator[str]:
    yield (
        f"Of {suite.pairs:,} pairs, {suite.kept:,} are kept, in {suite.paradigms_kept} of {suite.paradigms} "
        f"paradigms. The vocabulary of {suite.vocabulary_of} has {suite.word_types_known:,} of the suite's "
        f"{suite.word_types:,} words."
    )
    if unknown := findings.rows("pair_unknown_words", suite=suite.suite):
        yield f"Most often missing: {', '.join(row.word for row in unknown[:12])}."
    yield from _left_out(suite)
    if others := suite.in_vocabulary - suite.kept - suite.unheard:
        yield f"It covers {others:,} more pairs, which another condition's vocabulary does not."
    if suite.unheard:
        words = f"a word that training never had ({suite.unheard_words})"
        yield f"Set apart are {suite.unheard:,} pairs with {words}."
    if 0 < len(lost := [_row_title(row.phenomenon, row.paradigm) for row in coverage if not row.kept]) <= 12:
        yield f"Paradigms left without a pair: {', '.join(lost)}."
    small = [row.kept for row in coverage if row.kept and not row.in_headline]
    if len(small) == suite.paradigms_kept:
        yield f"No paradigm has {HEADLINE_PAIRS} pairs."
    elif small:
        sizes = f"here {len(small)}, with {sum(small):,} pairs in all"
        yield f"The headline leaves out paradigms of under {HEADLINE_PAIRS} pairs: {sizes}."


def _blocks(findings: Findings, suite: Any, title: str) -> Iterator[Block]:
    name, coverage = suite.suite, findings.rows("pair_coverage", suite=suite.suite)
    if name.endswith(PAPER_SUFFIX):
        yield "Wang et al. kept each token's case, so names are unknown here, and counted a tie as wrong."
    else:
        yield f"{_MEANING} A phenomenon is a group of paradigms. A tie counts half."
    yield " ".join(_coverage_text(findings, suite, coverage))
    yield public_credit(public) if (public := _public_name(name)) in PUBLIC_SUITES else None
    by_level = grouped(findings.of(MinimalPairs.name, suite=name), lambda each: each.key["level"])
    by_seed = findings.groups("pair_accuracy", "suite")[name]
    tied = by_seed.groupby(["model", "suite", "level", "phenomenon", "paradigm"]).ties.agg(count_range)
    ties = {"ties": lambda each: tied.get((each.model, *each.key.values()), "")}
    # The headline is the total where every paradigm is large.
    levels = list(_MEANS)[1:] if all(row.in_headline for row in coverage if row.kept) else _MEANS
    means = [each for level in levels for each in by_level.get(level, ())]
    yield score_table("Means in which each paradigm weighs the same.", means, "mean of", ties)
    sizes = {level: len({each.part for each in by_level[level]}) for level in ("paradigm", "phenomenon")}
    level = next((level for level, size in sizes.items() if size <= _MOST_ROWS), "total")
    caption = f"Accuracy by {level} (Wang et al.'s Figure 16)."
    yield score_plot(f"pairs-{name}", title, caption, by_level[level], ylabel=f"{level} (pairs)")
    for level in ("phenomenon", "paradigm"):
        yield score_table(f"By {level}.", by_level[level], level, ties, folded=True)
    columns = ["pairs", "kept", *(["unheard"] if suite.unheard else [])]
    rows = [
        [_row_title(row.phenomenon, row.paradigm), *(f"{getattr(row, name):,}" for name in columns)]
        for row in coverage
    ]
    caption = "Pairs inside the vocabulary (Wang et al.'s Table 6)."
    yield Table(caption, ["paradigm", *columns], rows, folded=True)
