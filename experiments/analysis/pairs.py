"""Minimal pairs: every suite at hand, under our protocol and the paper's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from data_pipelines import paper_tokenizer, tokenizer_for
from data_pipelines.demo import demo_pairs
from experiments.analysis.findings import Findings
from experiments.analysis.request import PAPER_SUFFIX, PUBLIC_SUITES, Request, public_suite
from experiments.analysis.systems import System
from experiments.analysis.tidy import Row
from jaxchild.data.corpus import Corpus
from jaxchild.evaluation import Suite, select_pairs, sentence_scorer
from jaxchild.evaluation.pairs import PairResults, PairSelection, Ties, judge_pairs, pair_sentences
from jaxchild.evaluation.scoring import score_sentences
from jaxchild.runs.run import Run

Scored = tuple[PairSelection, System, PairResults]
_OUTCOMES = {1: "right", 0: "tie", -1: "wrong"}


def analyse_pairs(
    run: Run, seeds: Sequence[System], others: Sequence[System], request: Request, findings: Findings
) -> None:
    scored: list[Scored] = []
    for suite in request.suites.values():
        selections = []
        for as_paper in (False, True) if request.paper_protocol or suite.layout == "zorro" else (False,):
            with findings.attempt(f"Minimal pairs, {suite.name}{PAPER_SUFFIX if as_paper else ''}"):
                selections.append(select(run, suite, as_paper=as_paper))
        with findings.attempt(f"Minimal pairs, {suite.name}"):
            scored += [
                entry for system in (*seeds, *others) for entry in _score(system, selections, findings)
            ]
            for selection in selections:
                _add_coverage(selection, findings)
    for selection, system, results in scored:
        findings.tables["pair_accuracy"] += _accuracy_rows(selection, system, results)
        if system in seeds and system.seed is not None:
            for name in ("accuracy", "pairs", "ties"):
                findings.metrics[system.seed][f"pairs/{selection.name}/{name}"] = getattr(results.total, name)
    findings.export("pair_items", (row for entry in scored for row in _item_rows(*entry)))


def select(run: Run, suite: Suite, *, as_paper: bool = False) -> PairSelection:
    if as_paper:
        return select_pairs(replace(suite, name=suite.name + PAPER_SUFFIX), run.vocabulary, paper_tokenizer())
    return select_pairs(suite, run.vocabulary, tokenizer_for(run.corpus.tokenizer))


def is_demo(corpus: Corpus) -> bool:
    return corpus.synthetic and corpus.name.startswith("demo")


def suites_at_hand(corpus: Corpus) -> dict[str, Suite]:
    """The demo's pairs for the demo, and for real speech the public suites that have been downloaded."""
    suites = {"demo": Suite.from_paradigms("demo", demo_pairs())} if is_demo(corpus) else {}
    # A grammar's few words cover next to nothing of the public suites.
    for name in () if corpus.synthetic else PUBLIC_SUITES:
        if suite := public_suite(name, download=False):
            suites[name] = suite
    return suites


def _score(system: System, selections: Sequence[PairSelection], findings: Findings) -> list[Scored]:
    """Score one suite's protocols together, for they share most of their sentences."""
    if not selections:
        return []
    sentences = [sentence for selection in selections for sentence in pair_sentences(selection)]
    compute = partial(score_sentences, sentence_scorer(system.model), sentences)
    losses = system.cached(findings.folder, ("sentences", sentences), compute)
    parts = np.split(
        losses, np.cumsum([2 * len(selection.pairs) for selection in selections[:-1]], dtype=int)
    )
    return [
        (selection, system, judge_pairs(selection, part, _ties(selection)))
        for selection, part in zip(selections, parts, strict=True)
    ]


def _ties(selection: PairSelection) -> Ties:
    return "wrong" if selection.name.endswith(PAPER_SUFFIX) else "half"


def _add_coverage(selection: PairSelection, findings: Findings) -> None:
    suite = {"suite": selection.name}
    findings.tables["pair_suites"].append(
        {
            **suite,
            "ties_count": _ties(selection),
            "pairs": sum(row.pairs for row in selection.coverage),
            "kept": len(selection.pairs),
            "paradigms": len(selection.coverage),
            "paradigms_kept": sum(row.kept > 0 for row in selection.coverage),
            "word_types": len(selection.known_words) + len(selection.unknown_words),
            "word_types_known": len(selection.known_words),
        }
    )
    findings.tables["pair_coverage"] += [{**suite, **row._asdict()} for row in selection.coverage]
    findings.tables["pair_unknown_words"] += [
        {**suite, "word": word, "pairs": count} for word, count in selection.unknown_words.most_common()
    ]


def _accuracy_rows(selection: PairSelection, system: System, results: PairResults) -> list[Row]:
    levels = [
        ("total", None, None, results.total),
        *(("phenomenon", name, None, accuracy) for name, accuracy in results.phenomena.items()),
        *(("paradigm", *key, accuracy) for key, accuracy in results.paradigms.items()),
    ]
    return [
        {
            **system.key,
            "suite": selection.name,
            "level": level,
            "phenomenon": phenomenon,
            "paradigm": paradigm,
        }
        | accuracy._asdict()
        for level, phenomenon, paradigm, accuracy in levels
    ]


def _item_rows(selection: PairSelection, system: System, results: PairResults) -> Iterator[Row]:
    for pair, losses, outcome in zip(
        selection.pairs, results.losses.tolist(), results.outcomes.tolist(), strict=True
    ):
        yield {
            **system.key,
            "suite": selection.name,
            "phenomenon": pair.phenomenon,
            "paradigm": pair.paradigm,
            "pair": pair.number,
            "grammatical": " ".join(pair.grammatical),
            "ungrammatical": " ".join(pair.ungrammatical),
            "grammatical_loss": losses[0],
            "ungrammatical_loss": losses[1],
            "outcome": _OUTCOMES[outcome],
        }
