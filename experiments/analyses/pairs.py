"""Minimal pairs: every suite at hand, under our protocol and the paper's."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from data_pipelines import public_credit
from data_pipelines.editing import ADDED, check_not_tested
from experiments.analyses.contract import WANG, Analysis, Metric, Option, Request
from experiments.analyses.pair_sets import (
    BY_PAPER,
    HEADLINE_PAIRS,
    MEANING,
    MEANS,
    PAPER_SUFFIX,
    PUBLIC_SUITES,
    PairSet,
    has_assumed_order,
    open_suite,
    public_name,
    restored_suite,
    row_title,
    stored_suite,
    suite_at_hand,
    suite_title,
)
from experiments.results.findings import Findings
from experiments.results.measures import BASELINE, OWN, UNTRAINED, Measure
from experiments.results.page import Block, Section, Table, score_plot, score_table
from experiments.results.tables import Rows, columns_of, grouped, users_columns
from experiments.results.wording import count_range, counted, joined
from jaxchild.evaluation.agreement import OWN_PAIRS, OWN_PAIRS_METHOD, agreement_pairs
from jaxchild.evaluation.pair_files import First
from jaxchild.evaluation.pairs import credits_of, outcomes_of
from jaxchild.evaluation.suites import Suite
from jaxchild.runs.run import Run
from jaxchild.scoring.ensemble import Ensemble

_OUTCOMES = np.array(["wrong", "tie", "right"])
_HEARD_WORDS = (
    "A minimal pair was scored if the model had heard all its words and its two sentences' tokens differed, "
    "and a repeated pair was scored once."
)
_ANY_WORD = (
    "Every distinct minimal pair that fitted the model was scored. Pairs of heard words and pairs with an "
    "unheard word were also averaged apart."
)
_UNTRAINED = "The same seeds at their initial weights were the untrained control."
# Context for a model that takes a whole suite.
_FENG_AND_FRANK = {"zorro": 58, "blimp": 52}
_FENG = "Feng and Frank (2026)"
# A figure with more rows does not fit a page. The report's tables still have every paradigm.
_MOST_ROWS = 30

Losses = Float[np.ndarray, "seed pair 2"]
# A user's columns: by name, each item's cell.
Columns = Mapping[str, Mapping[Any, str]]


_FIRST = Option("--first", "Which of a pair is first, in files that do not say.", First, "")
PAIRS = Option(
    "--pairs",
    "Minimal pairs: a file, a folder, zorro, blimp or posh.",
    metavar="PATH",
    repeats=True,
    read=lambda given, first: stored_suite(open_suite(given, first)),
    qualifiers=[_FIRST],
    restore=lambda stored: {name: restored_suite(name, each) for name, each in stored.items()},
    stored_as="suites",
)
PAPER_PROTOCOL = Option("--paper-protocol", "Also score pairs as Wang et al. did.", bool)
CONTROL = Option("--untrained", "Also score pairs with the seeds' initial weights, as a control.", bool)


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


class MinimalPairs(Analysis):
    name, title, place, options = "pairs", "Minimal pairs", 40, (PAIRS, PAPER_PROTOCOL, CONTROL)
    tables = "pair_suites", "pair_coverage", "pair_unknown_words", "pair_accuracy", "pair_items"
    method = (
        "A pair was right if its grammatical sentence had the lower summed loss; ties counted half (under "
        "Wang et al.'s protocol, as wrong). A suite's headline accuracy is the unweighted mean of its "
        f"paradigms with {HEADLINE_PAIRS} or more such pairs."
    )
    item_tables, needs_corpus, across_conditions = ("pair_items",), False, True

    def prepare(self) -> None:
        evaluation, request, self._sets = self.evaluation, self.request, list[PairSet]()
        is_open = self.run.vocabulary.is_open
        control = evaluation.untrained if is_open or CONTROL.of(request) else []
        if CONTROL.of(request) and not control:
            self.notices.skip("The untrained control", "An n-gram has no initial weights.")
        self.models = [self.own, *evaluation.rivals, *evaluation.outsiders, *evaluation.baselines, *control]
        for other in (each for each in evaluation.compared if is_open and each not in evaluation.rivals):
            cure = "It knows only whole words. To compare on those, evaluate that run with --compare."
            self.notices.skip(f"Minimal pairs, for {other.name}", cure)
        for name, suite in self._suites().items():
            stored = request.get(PAIRS.key, {}).get(name, {})
            # A request of format 2 has a study's pairs apart from their suites.
            allowed = stored.get("kept", request.get("kept_pairs", {}).get(name))
            if stored and "order_is_known" not in stored and has_assumed_order(suite):
                self.notices.warnings.append(
                    f"{name}: an earlier release assumed the order of its pairs, and took "
                    f"'{suite.pairs[0].grammatical}' to be grammatical. If it is not, give the suite again "
                    "with --pairs and --first."
                )
            is_zorro = suite.layout == "zorro" and public_name(name) != "posh"
            # The paper's tokenizer is English.
            has_both = PAPER_PROTOCOL.of(request) or (is_zorro and evaluation.is_english)
            if has_both and is_open:
                has_both = False
                self.notices.skip("Wang et al.'s protocol", "It needs whole words (data.units=words).")
            for each in (suite, replace(suite, name=name + PAPER_SUFFIX)) if has_both else (suite,):
                with self.notices.attempt(f"Minimal pairs, {each.name}"):
                    self._sets.append(found := PairSet(self.own, each, evaluation.heard, allowed))
                    self.notices.warnings += filter(None, [found.too_long])

    def _suites(self) -> dict[str, Suite]:
        given, at_hand, suites = PAIRS.of(self.request, {}), self.evaluation.at_hand, {}
        for name in at_hand or ():
            with self.notices.attempt(f"Minimal pairs, {name}"):
                suites[name] = given.get(name) or suite_at_hand(name)
        if at_hand is None or self.run.results["corpus"]["synthetic"]:
            return suites | given
        for name in (name for name in PUBLIC_SUITES if name not in (*given, *at_hand)):
            cure = f"It is not on this computer. `jaxchild evaluate RUN --pairs {name}` downloads it."
            if self.evaluation.is_english:
                self.notices.skip(f"Minimal pairs, {name}", cure)
        if self.run.has_corpus and OWN_PAIRS not in given:
            with self.notices.attempt("Agreement pairs in the corpus's own words"):
                suites[OWN_PAIRS] = agreement_pairs(self.run.corpus, self.evaluation.heard)
        return suites | given

    @classmethod
    def check(cls, run: Run, request: Request) -> None:
        for suite in PAIRS.of(request, {}).values():
            PairSet(run.ensemble(), suite, run.vocabulary)
            said = run.corpus.utterances if run.has_corpus else ()
            added = ((each.session, each) for each in said if each.speaker == ADDED)
            check_not_tested(added, (text for pair in suite.pairs for text in pair[2:]))

    def score(self, ensemble: Ensemble) -> Iterator[tuple[PairSet, Losses]]:
        # Other people's models take the text as it was written. The paper's protocol is a way to tokenise it.
        is_ours = ensemble not in self.evaluation.outsiders
        taken = (each for each in self._sets if is_ours or not each.is_papers)
        # A suite's protocols are scored together, for they share most of their sentences.
        for name, sets in grouped(taken, lambda each: each.name.removesuffix(PAPER_SUFFIX)).items():
            pairs = [pair for each in sets for pair in (each.pairs if is_ours else each.written)]
            # A sentence too long for a compared model costs its own suite, and no other.
            with self.notices.attempt(f"Minimal pairs, {name}, for {ensemble.name}"):
                losses = ensemble.sentence_losses([text for pair in pairs for text in pair[-2:]])
                parts = np.split(losses.reshape(len(losses), -1, 2), [len(sets[0].pairs)], axis=1)
                yield from zip(sets, parts, strict=False)

    def measure(self, ensemble: Ensemble) -> Iterator[Measure | Rows | Metric]:
        for pair_set, losses in self.score(ensemble):
            name, credit, outcomes = pair_set.name, credits_of(losses, pair_set.ties), outcomes_of(losses)
            whole = Measure.of(ensemble, credit, test="", unit="pairs", chance=0.5, key={"suite": name})
            if ensemble.step is None:
                columns = self._columns(pair_set, losses, credit, outcomes)
                items = Measure.of(ensemble, credit, columns, test="", unit="pairs", key=whole.key)
                yield from items.item_rows("pair_items")
            for group, indices in pair_set.groups.items():
                place = dict(zip(("level", "phenomenon", "paradigm"), group, strict=True))
                if mean := indices and pair_set.mean(whole, group):
                    yield mean
                right, ties = ((outcomes[:, indices] == outcome).sum(1) for outcome in (1, 0))
                paradigms = len({pair_set.pairs[index][:2] for index in indices})
                counts = {"paradigms": paradigms, "pairs": len(indices), "right": right, "ties": ties}
                if group[0] not in ("headline", "heard", "unheard"):
                    accuracy = mean.values if mean else None
                    yield whole.seed_rows("pair_accuracy", **place, **counts, accuracy=accuracy)
                if group[0] == "total" and ensemble is self.own:
                    for seed, tied in zip(ensemble.rows, ties.tolist(), strict=True):
                        yield Metric(seed, f"pairs/{name}/pairs", len(indices))
                        yield Metric(seed, f"pairs/{name}/ties", tied)

    def _columns(self, pair_set: PairSet, losses: Losses, credit: Any, outcomes: Any) -> dict[str, Any]:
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
            "credit": credit,
            "outcome": _OUTCOMES[outcomes + 1],
            "unheard": pair_set.is_unheard,
        }
        by_set = {each: each.columns for each in self._sets}
        return columns | users_cells(by_set, pair_set, pair_set.places, ["suite", *columns])

    def describe(self) -> Iterator[Rows]:
        return (rows for each in self._sets for rows in each.coverage_rows(self.own.name))

    @classmethod
    def sections(cls, findings: Findings) -> Iterator[Section]:
        for suite in findings.rows("pair_suites"):
            if findings.of(cls.name, suite=(name := suite.suite)):
                title = f"{cls.title}: {suite_title(name)}{BY_PAPER if name.endswith(PAPER_SUFFIX) else ''}"
                yield Section(title, list(_blocks(findings, suite, title)))

    @classmethod
    def console(cls, findings: Findings) -> Iterator[str | Table]:
        for suite in (each for each in findings.rows("pair_suites") if not each.suite.endswith(PAPER_SUFFIX)):
            if left_out := " ".join(_left_out(suite)):
                yield f"{suite.suite}: {left_out}"
            own = [each for each in findings.of(cls.name, suite=suite.suite) if each.role == OWN]
            if own and not any(each.headline for each in own):
                yield f"{own[0].label}: {own[0].estimate.mean:.1%} of {own[0].size}, too few for the summary."
            if suite.any_word and suite.unheard:
                means = findings.of(cls.name, suite=suite.suite)
                shown = [e for e in means if e.key["level"] in list(MEANS)[1:] and e.role != BASELINE]
                table = score_table(f"{suite_title(suite.suite)}.", shown, "mean of")
                yield replace(table, header=table.header[:5], rows=[row[:5] for row in table.rows])

    @classmethod
    def methods(cls, findings: Findings) -> str:
        kept = _ANY_WORD if any(each.any_word for each in findings.rows("pair_suites")) else _HEARD_WORDS
        control = _UNTRAINED if any(each.role == UNTRAINED for each in findings.of(cls.name)) else ""
        own = OWN_PAIRS_METHOD if findings.of(cls.name, suite=OWN_PAIRS) else ""
        return joined([kept, cls.method, control, own])

    @classmethod
    def cite(cls, findings: Findings) -> list[str]:
        names = {public_name(each.key["suite"]) for each in findings.of(cls.name)}
        return [WANG, *(public_credit(name) for name in PUBLIC_SUITES if name in names)]


def _left_out(suite: Any) -> Iterator[str]:
    if suite.repeated:
        yield f"Left out for repeating an earlier one: {counted(suite.repeated, 'pairs')}."
    if suite.alike and suite.any_word:
        yield f"Tied for having the same tokens in both sentences: {counted(suite.alike, 'pairs')}."
    elif suite.alike:
        yield f"Left out for having the same tokens in both sentences: {counted(suite.alike, 'pairs')}."


def _coverage_text(findings: Findings, suite: Any, coverage: Sequence[Any]) -> Iterator[str]:
    knows = "Training had" if suite.any_word else f"The vocabulary of {suite.vocabulary_of} has"
    yield (
        f"Of {suite.pairs:,} pairs, {suite.kept:,} are kept, in {suite.paradigms_kept} of {suite.paradigms} "
        f"paradigms. {knows} {suite.word_types_known:,} of the suite's {suite.word_types:,} words."
    )
    if unknown := findings.rows("pair_unknown_words", suite=suite.suite):
        yield f"Most often missing: {', '.join(row.word for row in unknown[:12])}."
    yield from _left_out(suite)
    if suite.too_long:
        yield f"Left out for a sentence too long for the model: {counted(suite.too_long, 'pairs')}."
    if others := suite.in_vocabulary - suite.too_long - suite.kept - (0 if suite.any_word else suite.unheard):
        yield f"It covers {others:,} more pairs, which another condition cannot take."
    if suite.any_word and suite.unheard:
        yield (
            f"{suite.unheard:,} pairs hold an unheard word, which the model reads in pieces. A summed loss "
            "favours the sentence with fewer pieces, so even an untrained network need not score 50%."
        )
    elif suite.unheard:
        words = f"a word that training never had ({suite.unheard_words})"
        yield f"Set apart are {suite.unheard:,} pairs with {words}."
    if 0 < len(lost := [row_title(row.phenomenon, row.paradigm) for row in coverage if not row.kept]) <= 12:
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
        yield f"{MEANING} A phenomenon is a group of paradigms. A tie counts half."
    yield OWN_PAIRS_METHOD if name == OWN_PAIRS else None
    yield " ".join(_coverage_text(findings, suite, coverage))
    yield public_credit(public) if (public := public_name(name)) in PUBLIC_SUITES else None
    if suite.any_word and public in _FENG_AND_FRANK:
        yield (
            f"For context, the GPT-2s of {_FENG}, each trained on 100,000 words heard by one of 16 children, "
            f"score about {_FENG_AND_FRANK[public]}% on all of {PUBLIC_SUITES[public]}."
        )
    by_level = grouped(findings.of(MinimalPairs.name, suite=name), lambda each: each.key["level"])
    by_seed = findings.groups("pair_accuracy", "suite")[name]
    tied = by_seed.groupby(["model", "suite", "level", "phenomenon", "paradigm"]).ties.agg(count_range)
    ties = {"ties": lambda each: tied.get((each.model, *each.key.values()), "")}
    # The headline is the total where every paradigm is large.
    levels = list(MEANS)[1:] if all(row.in_headline for row in coverage if row.kept) else MEANS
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
        [row_title(row.phenomenon, row.paradigm), *(f"{getattr(row, name):,}" for name in columns)]
        for row in coverage
    ]
    caption = "Pairs inside the vocabulary (Wang et al.'s Table 6)."
    yield Table(caption, ["paradigm", *columns], rows, folded=True)
