"""Minimal pairs: every suite at hand, under our protocol and the paper's."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from data_pipelines import public_credit
from experiments.analysis_tools.blocks import Block, Plot, Section, Table
from experiments.analysis_tools.cache import digest
from experiments.analysis_tools.context import Evaluation
from experiments.analysis_tools.contract import Analysis, Estimated, Metric
from experiments.analysis_tools.measures import ESTIMATE_COLUMNS, Measure, clustered, fixed_answer
from experiments.analysis_tools.pair_sets import HEADLINE_PAIRS, PairSet, suite_at_hand
from experiments.analysis_tools.request import PAPER_SUFFIX, PUBLIC_SUITES, Request
from experiments.analysis_tools.scoring import SentenceLosses
from experiments.analysis_tools.sources import WANG
from experiments.analysis_tools.systems import Key, System
from experiments.analysis_tools.tidy import Read, Rows, Schema, columns_of
from experiments.analysis_tools.wording import MISSING, count_range, estimate_cells, interval_note, plain
from experiments.figures.scores import draw_pairs
from jaxchild.evaluation.pairs import KeptPair, credits_of, judge_pairs, outcomes_of
from jaxchild.runs.run import Run

if TYPE_CHECKING:
    from pandas import DataFrame

_PLACE: dict[str, type] = {"suite": str, "level": str, "phenomenon": str, "paradigm": str}
SUITES = Schema(
    "pair_suites", suite=str, ties_count=str, pairs=int, kept=int, paradigms=int, paradigms_kept=int,
    word_types=int, word_types_known=int, in_vocabulary=int, unheard=int, unheard_words=str,
    vocabulary_of=str, repeated=int, alike=int,
)  # fmt: skip
COVERAGE = Schema(
    "pair_coverage", suite=str, phenomenon=str, paradigm=str, pairs=int, kept=int, in_vocabulary=int,
    unheard=int, in_headline=int,
)  # fmt: skip
UNKNOWN_WORDS = Schema("pair_unknown_words", suite=str, word=str, pairs=int)
ACCURACY = Schema(
    "pair_accuracy", model=str, seed=int, **_PLACE, paradigms=int, pairs=int, right=int, ties=int,
    accuracy=float, low=float, high=float,
)  # fmt: skip
PAIR_ESTIMATES = Schema("pair_estimates", model=str, **_PLACE, size=str, **ESTIMATE_COLUMNS)
ITEMS = Schema(
    "pair_items", model=str, seed=int, suite=str, phenomenon=str, paradigm=str, pair=int, grammatical=str,
    ungrammatical=str, grammatical_loss=float, ungrammatical_loss=float, outcome=str, unheard=int,
)  # fmt: skip
_OUTCOMES = np.array(["wrong", "tie", "right"])
# For each mean over a suite: its metric, and its name for a reader.
_MEANS = {
    "headline": ("headline_accuracy", f"paradigms of {HEADLINE_PAIRS} pairs or more"),
    "total": ("accuracy", "every paradigm, as the papers average"),
    "unheard": ("unheard_accuracy", "set apart: pairs with an unheard word"),
}
# A figure with more rows does not fit a page. The report's tables still have every paradigm.
_MOST_ROWS = 30

# A level, and its phenomenon and paradigm if it has them.
Place = tuple[str, str | None, str | None]


class MinimalPairs(Analysis):
    name, title = "pairs", "Minimal pairs"
    tables = SUITES, COVERAGE, UNKNOWN_WORDS, ACCURACY, PAIR_ESTIMATES, ITEMS
    method = (
        "A minimal pair was scored if the model had heard all its words and its two sentences' tokens "
        "differed, and a repeated pair was scored once. A pair was right if its grammatical "
        "sentence had the lower summed loss; ties counted half (in suites marked @paper, as wrong). A "
        f"suite's headline accuracy is the unweighted mean of its paradigms with {HEADLINE_PAIRS} or more "
        "such pairs."
    )
    sources = (WANG,)
    needs_corpus, across_conditions = False, True

    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation)
        request, notices = evaluation.request, evaluation.notices
        suites = {}
        for name in evaluation.at_hand or ():
            with notices.attempt(f"Minimal pairs, {name}"):
                suites[name] = request.suites.get(name) or suite_at_hand(name)
        suites |= request.suites
        for name in request.assumed_order:
            notices.warnings.append(
                f"{name}: an earlier release assumed the order of its pairs, and took "
                f"'{suites[name].pairs[0].grammatical}' to be grammatical. If it is not, give the suite "
                "again with --pairs and --first."
            )
        if evaluation.at_hand is not None and not self.run.results["corpus"]["synthetic"]:
            for name in (name for name in PUBLIC_SUITES if name not in (*suites, *evaluation.at_hand)):
                cure = f"It is not on this computer. `jaxchild evaluate RUN --pairs {name}` downloads it."
                notices.skip(f"Minimal pairs, {name}", cure)
        # One question for a suite's protocols, for they share most of their sentences.
        self._asked: list[tuple[SentenceLosses, list[PairSet]]] = []
        for name, suite in suites.items():
            sets = []
            # The paper's tokenizer is English.
            has_both = request.paper_protocol or (suite.layout == "zorro" and evaluation.is_english)
            for as_paper in (False, True) if has_both else (False,):
                with notices.attempt(f"Minimal pairs, {name}{PAPER_SUFFIX * as_paper}"):
                    sets.append(
                        PairSet.of(self.run, suite, as_paper, evaluation.heard, request.kept_pairs.get(name))
                    )
            if sets:
                sentences = [sentence for each in sets for pair in each.pairs for sentence in pair[3:]]
                self._asked.append((SentenceLosses(sentences), sets))

    @classmethod
    def check(cls, run: Run, request: Request) -> None:
        for suite in request.suites.values():
            PairSet.of(run, suite, False, run.vocabulary)

    @property
    def systems(self) -> list[System]:
        return [self.evaluation.own, *self.evaluation.rivals, *self.evaluation.baselines]

    def questions(self, system: System) -> list[SentenceLosses]:
        return [question for question, _ in self._asked]

    def _losses(
        self, system: System
    ) -> Iterator[tuple[PairSet, list[Key], Float[np.ndarray, "seed pair 2"]]]:
        for question, sets in self._asked:
            # A sentence too long for the model costs its own suite, and no other.
            with self.evaluation.notices.attempt(f"Minimal pairs, {sets[0].name}, for {system.label}"):
                keys, losses = zip(*system.answers(question), strict=True)
                ends = np.cumsum([len(each.pairs) for each in sets[:-1]], dtype=int)
                for pair_set, own in zip(
                    sets, np.split(np.reshape(losses, (len(keys), -1, 2)), ends, 1), strict=True
                ):
                    yield pair_set, list(keys), own

    def measures(self, system: System) -> Iterator[Measure]:
        for pair_set, _, losses in self._losses(system):
            yield from (each for place, each in _measures(system, pair_set, losses) if place[0] != "paradigm")

    def rows(self) -> Iterator[Rows | Metric | Estimated]:
        for pair_set in (each for _, sets in self._asked for each in sets):
            yield from self._coverage_rows(pair_set)
        for system in self.systems:
            for pair_set, keys, losses in self._losses(system):
                for (level, *names), measure in _measures(system, pair_set, losses):
                    place = dict(zip(_PLACE, (pair_set.name, level, *names), strict=True))
                    yield Estimated(PAIR_ESTIMATES, place | {"size": measure.size}, measure)
                yield from _seed_rows(pair_set, keys, losses, is_own=system is self.evaluation.own)

    def _coverage_rows(self, pair_set: PairSet) -> Iterator[Rows]:
        known, kept, unheard = pair_set.in_vocabulary, pair_set.kept, pair_set.unheard
        yield SUITES.rows(
            suite=pair_set.name,
            ties_count=pair_set.ties,
            pairs=sum(row.pairs for row in kept.coverage),
            kept=len(kept.pairs),
            paradigms=len(kept.coverage),
            paradigms_kept=sum(row.kept > 0 for row in kept.coverage),
            word_types=len(known.known_words) + len(known.unknown_words),
            word_types_known=len(known.known_words),
            in_vocabulary=len(known.pairs),
            unheard=len(unheard.pairs),
            unheard_words=" ".join(
                sorted(word for word in known.known_words if word not in self.evaluation.heard)
            ),
            vocabulary_of=self.evaluation.own.label,
            repeated=known.repeated,
            alike=known.alike,
        )
        yield COVERAGE.rows(
            suite=pair_set.name,
            **columns_of(kept.coverage),
            in_vocabulary=[row.kept for row in known.coverage],
            unheard=[row.kept for row in unheard.coverage],
            in_headline=[row[:2] in pair_set.headline_paradigms for row in kept.coverage],
        )
        for word, count in known.unknown_words.most_common():
            yield UNKNOWN_WORDS.rows(suite=pair_set.name, word=word, pairs=count)

    @classmethod
    def sections(cls, read: Read) -> Iterator[Section]:
        tables = [read(schema) for schema in (COVERAGE, UNKNOWN_WORDS, PAIR_ESTIMATES, ACCURACY)]
        for suite in read(SUITES).itertuples():
            coverage, unknown, estimates, scores = (table[table.suite == suite.suite] for table in tables)
            if len(estimates):
                blocks = [
                    *_coverage_text(suite, coverage, unknown),
                    *_accuracy_blocks(estimates, scores, coverage),
                ]
                yield Section(f"{cls.title}: {suite.suite}", blocks)

    @classmethod
    def console(cls, read: Read) -> Iterator[str]:
        for suite in read(SUITES).itertuples():
            if (suite.repeated or suite.alike) and not suite.suite.endswith(PAPER_SUFFIX):
                yield (
                    f"{suite.suite}: left out are {suite.repeated:,} repeated pairs, and {suite.alike:,} "
                    "whose two sentences have the same tokens."
                )
        estimates = read(PAIR_ESTIMATES)
        for suite, own in estimates[estimates.model.isin(estimates.model[:1])].groupby("suite", sort=False):
            means = {row.level: row for row in own.itertuples() if row.level in _MEANS}
            headline = means.pop("headline", None)
            for level, row in means.items():
                if not headline or row.items != headline.items or level != "total":
                    small = (
                        "" if headline or level != "total" else f" No paradigm has {HEADLINE_PAIRS} pairs."
                    )
                    yield f"{suite}, {_MEANS[level][1]}: {row.mean:.1%} of {row.size}.{small}"


def _measures(
    system: System, pair_set: PairSet, losses: Float[np.ndarray, "seed pair 2"]
) -> Iterator[tuple[Place, Measure]]:
    """Every mean that the report shows. Each gives its paradigms equal weight."""
    credit, pairs = credits_of(losses, pair_set.ties), pair_set.pairs
    members: dict[Place, list[int]] = defaultdict(list, {(level, None, None): [] for level in _MEANS})
    members["unheard", None, None] += range(len(pair_set.kept.pairs), len(pairs))
    for row, pair in enumerate(pair_set.kept.pairs):
        for place in (("total", None, None), ("phenomenon", pair.phenomenon, None), ("paradigm", *pair[:2])):
            members[place].append(row)
        if pair[:2] in pair_set.headline_paradigms:
            members["headline", None, None].append(row)
    for (level, phenomenon, paradigm), rows in members.items():
        if not rows:
            continue
        paradigms = [pairs[row][:2] for row in rows]
        sizes = Counter(paradigms)
        # A pair that several paradigms have is one item, with the weight that it has in them all.
        firsts: dict[Any, int] = {}
        items = [firsts.setdefault(pairs[row][3:], row) for row in rows]
        distinct = list(firsts.values())
        weights = np.bincount(items, [1 / sizes[each] for each in paradigms])[distinct]
        metric, label = _MEANS.get(level) or (f"accuracy/{phenomenon}", plain(phenomenon or ""))
        if level == "headline":
            label = f"{len(sizes)} of {len(pair_set.kept.coverage)} paradigms"
        measure = Measure.of(
            system,
            credit[:, distinct],
            metric=f"pairs/{pair_set.name}/{metric}",
            label=f"{pair_set.name}, {label}",
            items=digest(pair_set.name, [pairs[row][:3] for row in rows], pair_set.checksum),
            unit="pairs",
            weights=weights,
            chance=0.5,
            fixed_answer=fixed_answer([pairs[row][3:5] for row in distinct], credit[:, distinct]),
            headline=level == "headline",
            is_recorded=level in ("headline", "unheard"),
            **clustered((pairs[row][:2] for row in distinct), "paradigms"),
        )
        yield (level, phenomenon, paradigm), measure


def _seed_rows(
    pair_set: PairSet, keys: Sequence[Key], losses: Float[np.ndarray, "seed pair 2"], is_own: bool
) -> Iterator[Rows | Metric]:
    kept, items = len(pair_set.kept.pairs), _described(pair_set.pairs)
    for key, own in zip(keys, losses, strict=True):
        results = judge_pairs(pair_set.kept, own[:kept], pair_set.ties)
        accuracies: dict[Place, Any] = {
            ("total", None, None): results.total,
            **{("phenomenon", name, None): each for name, each in results.phenomena.items()},
            **{("paradigm", *names): each for names, each in results.paradigms.items()},
        }
        places = dict(zip(("level", "phenomenon", "paradigm"), zip(*accuracies, strict=True), strict=True))
        yield ACCURACY.rows(**key, suite=pair_set.name, **places, **columns_of([*accuracies.values()]))
        yield ITEMS.rows(
            **key,
            suite=pair_set.name,
            **items,
            grammatical_loss=own[:, 0],
            ungrammatical_loss=own[:, 1],
            outcome=_OUTCOMES[outcomes_of(own) + 1],
            unheard=np.arange(len(own)) >= kept,
        )
        for name in ("accuracy", "pairs", "ties") if is_own else ():
            yield Metric(key["seed"], f"pairs/{pair_set.name}/{name}", getattr(results.total, name))


def _described(pairs: Sequence[KeptPair]) -> dict[str, Any]:
    columns = columns_of(pairs)
    sentences = {name: list(map(" ".join, columns[name])) for name in ("grammatical", "ungrammatical")}
    return {"pair": columns.pop("number")} | columns | sentences


def _coverage_text(suite: Any, coverage: "DataFrame", unknown: "DataFrame") -> Iterator[str]:
    protocol = (
        "The paper's protocol: spaCy's tokens keep their case, so names are unknown words, and a tie is "
        "wrong."
        if suite.suite.endswith(PAPER_SUFFIX)
        else "Sentences are tokenised as the corpus was, and a tie counts half."
    )
    yield f"A pair is right if its grammatical sentence has the lower loss; chance is 50%. {protocol}"
    others, lost = suite.in_vocabulary - suite.kept - suite.unheard, coverage[coverage.kept == 0]
    small = coverage[(coverage.kept > 0) & (coverage.in_headline == 0)]
    facts = {
        f"Of {suite.pairs:,} pairs, {suite.kept:,} are kept, in {suite.paradigms_kept} of {suite.paradigms} "
        f"paradigms. The vocabulary of {suite.vocabulary_of} has {suite.word_types_known:,} of the suite's "
        f"{suite.word_types:,} words.": True,
        f"Most often missing: {', '.join(unknown.word[:12])}.": len(unknown),
        f"Left out are {suite.repeated:,} pairs that repeat an earlier one.": suite.repeated,
        f"Left out are {suite.alike:,} pairs whose two sentences have the same tokens.": suite.alike,
        f"It covers {others:,} more pairs, which another condition's vocabulary does not.": others,
        f"Set apart are {suite.unheard:,} pairs that hold a word of the vocabulary which training never "
        f"had ({suite.unheard_words}).": suite.unheard,
        f"Paradigms left without a pair: {', '.join(map(_title, lost.itertuples()))}.": 0 < len(lost) <= 12,
        f"The headline leaves out paradigms of under {HEADLINE_PAIRS} pairs: here {len(small)}, with "
        f"{small.kept.sum():,} pairs in all.": len(small),
    }
    yield " ".join(fact for fact, holds in facts.items() if holds)
    if (public := suite.suite.removesuffix(PAPER_SUFFIX).removesuffix("-shared")) in PUBLIC_SUITES:
        yield public_credit(public)


def _accuracy_blocks(estimates: "DataFrame", scores: "DataFrame", coverage: "DataFrame") -> Iterator[Block]:
    suite, means = estimates.suite.iloc[0], estimates[estimates.level.isin(_MEANS)]
    if coverage.in_headline[coverage.kept > 0].all():
        means = means[means.level != "headline"]
    ties = scores[scores.level == "total"].groupby("model").ties.agg(count_range)
    rows = [
        [label, row.model, row.size, *estimate_cells(row), ties[row.model] if level == "total" else ""]
        for level, (_, label) in _MEANS.items()
        for row in means[means.level == level].itertuples()
    ]
    caveat = interval_note(means.seeds)
    header = ["mean of", "model", "items", "accuracy % (SD)", "95% interval", "ties"]
    yield Table(f"Means in which each paradigm weighs the same. {caveat}", header, rows, 3)
    estimates, scores = (
        table.assign(row=list(map(_title, table.itertuples()))) for table in (estimates, scores)
    )
    levels = {level: estimates[estimates.level == level] for level in ("paradigm", "phenomenon", "total")}
    level = next(level for level, own in levels.items() if own.row.nunique() <= _MOST_ROWS)
    yield Plot(
        f"pairs-{suite}",
        f"minimal pairs, {suite}",
        f"Accuracy by {level} (the paper's Figure 16). Marks are means, and ticks are single seeds. {caveat}",
        partial(draw_pairs, estimates=levels[level], scores=scores[scores.level == level]),
    )
    for level in ("phenomenon", "paradigm"):
        yield _level_table(levels[level], scores[scores.level == level], level)
    counts = ["pairs", "kept", *(["unheard"] if coverage.unheard.any() else [])]
    rows = [[_title(row), *(f"{getattr(row, name):,}" for name in counts)] for row in coverage.itertuples()]
    yield Table(
        "Pairs inside the vocabulary (the paper's Table 6).", ["paradigm", *counts], rows, folded=True
    )


def _level_table(estimates: "DataFrame", scores: "DataFrame", level: str) -> Table:
    first, *others = estimates.model.unique()
    cells = {(row.row, row.model): estimate_cells(row) for row in estimates.itertuples()}
    rows = [
        [
            title,
            f"{own.pairs.iloc[0]:,}",
            *cells.get((title, first), [MISSING] * 2),
            count_range(own.ties),
            *(cells.get((title, model), [MISSING])[0] for model in others),
        ]
        for title, own in scores[scores.model == first].groupby("row", sort=False)
    ]
    header = [level, "pairs", f"{first} % (SD)", "95% interval", "ties", *(f"{model} %" for model in others)]
    return Table(f"By {level}. A dash means that it has no pairs.", header, rows, folded=True)


def _title(row: Any) -> str:
    """The name of a row about a paradigm, a whole phenomenon or a whole suite."""
    phenomenon = row.phenomenon or "all"
    paradigm = row.paradigm or phenomenon
    return plain(
        paradigm if phenomenon == paradigm else f"{phenomenon}: {paradigm.removeprefix(phenomenon + '-')}"
    )
