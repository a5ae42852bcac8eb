"""Blanks: does the model expect a noun or a verb in each, and which words does it find likeliest?"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
from jaxtyping import Float

from experiments.analyses.contract import WANG, Analysis, Option, Request
from experiments.analyses.losses import by_session
from experiments.results.findings import Findings
from experiments.results.measures import Measure, clustered
from experiments.results.page import Block, Table, score_table
from experiments.results.tables import DataFrame, Row, Rows, columns_of
from experiments.results.wording import MISSING
from jaxchild.errors import InputError
from jaxchild.evaluation import make_clozes
from jaxchild.evaluation.cloze import TOLERANCE, Cloze, ClozeAnswer, ClozeResults, check_tolerance
from jaxchild.models.contract import CausalModel, Objective
from jaxchild.runs.run import Run
from jaxchild.scoring.cache import digest
from jaxchild.scoring.our_models import OurModels

# Each set's metric, its label, and its name in the section's table.
_SETS = {
    "all": ("cloze_accuracy", "cloze accuracy", "all words"),
    "robustness": ("cloze_robust_accuracy", "cloze accuracy, on typical words only", "typical words"),
}
_MEANING = (
    "A cloze is a new utterance with a noun or a verb blanked out. A model is right if it expects a word of "
    "that class there. Chance is the score for giving the commoner class every time."
)
_EXAMPLES_OF_A_CLASS, _SEEDS_SHOWN = 3, 3
_BLANK = re.compile(r"(?<![^\W_])_+(?![^\W_])")


def _checked_tolerance(tolerance: float) -> float:
    check_tolerance(tolerance)
    return tolerance


def _checked_blank(text: str) -> str:
    if len(_BLANK.findall(text)) != 1:
        raise InputError(f"--blank '{text}' needs exactly one blank, such as 'can you ___ me the eggs?'.")
    return _BLANK.sub("___", text)


_TOLERANCE_HELP = f"The most error in a cloze's probability ({TOLERANCE} by default). Answers stay exact."
CLOZE_TOLERANCE = Option("--cloze-tolerance", _TOLERANCE_HELP, float, "NUMBER", read=_checked_tolerance)
_BLANK_HELP = "A sentence with ___, for which to list the likeliest words."
BLANKS = Option("--blank", _BLANK_HELP, str, "TEXT", repeats=True, read=_checked_blank, keyword="blanks")


class ClozeTest(Analysis):
    name, title, place, options = "cloze", "Cloze", 34, (CLOZE_TOLERANCE,)
    tables, item_tables = ("cloze", "cloze_items", "cloze_fillers"), ("cloze_items",)
    method = (
        "In the cloze test, a noun or verb was blanked in each validation utterance that training lacked, "
        "every unambiguous noun and verb was tried in its place, and the model answered with the more "
        "probable class."
    )
    sources, is_slow = (WANG,), True

    def prepare(self) -> None:
        _check_fills_blanks(self.run)
        self._cloze_set = make_clozes(self.run.corpus, self.run.vocabulary)

    def applies(self) -> bool:
        # A grammar's words have no tags.
        return super().applies() and not self.run.config.is_generated

    def score(self, ensemble: OurModels) -> Float[np.ndarray, "seed answer 2"]:
        tolerance = CLOZE_TOLERANCE.of(self.request, TOLERANCE)
        return ensemble.noun_shares(self._cloze_set, tolerance, self.run.images("val"))

    def measure(self, ensemble: OurModels) -> Iterator[Measure | Rows]:
        # A typical cloze has a second answer, for the robustness set, straight after its first.
        clozes, shares = self._cloze_set.clozes, self.score(ensemble).tolist()
        asked = [(cloze, name) for cloze in clozes for name in (_SETS if cloze.is_typical else ["all"])]
        scored_by = "blank" if ensemble.objective is Objective.MASKED else "utterance"
        for name in dict.fromkeys(name for _, name in asked):
            chosen = {place: cloze for place, (cloze, own) in enumerate(asked) if own == name}
            answers = [[ClozeAnswer(cloze, *own[place]) for place, cloze in chosen.items()] for own in shares]
            measure = self._accuracy(ensemble, answers).named(*_SETS[name], set=name)
            yield measure.explained("telling nouns from verbs", _MEANING, headline=name == "all")
            yield from measure.item_rows("cloze_items")
            counts = {"clozes": len(chosen), "noun_clozes": sum(measure.columns["word_class"] == "noun")}
            scores = {"accuracy": measure.values, "majority": measure.chance}
            yield measure.seed_rows("cloze", scored_by=scored_by, **counts, **scores)

    def _accuracy(self, ensemble: OurModels, answers: Sequence[Sequence[ClozeAnswer]]) -> Measure:
        clozes, validation = [answer.cloze for answer in answers[0]], self.run.corpus.split("val")
        columns = columns_of(map(_item, clozes))
        for name in ("predicted", "credit", "noun_probability", "error_bound"):
            columns[name] = [[getattr(answer, name) for answer in own] for own in answers]
        design = by_session(validation[cloze.utterance] for cloze in clozes)
        if design["clusters"] is None:
            design = clustered(columns["utterance"], "utterances")
        test = digest(clozes, sorted(self._cloze_set.fillers.items()))
        design["chance"] = ClozeResults.of(answers[0]).majority
        return Measure.of(ensemble, columns["credit"], columns, test=test, unit="clozes", **design)

    def describe(self) -> Iterator[Rows]:
        fillers = self._cloze_set.fillers
        yield Rows("cloze_fillers", word=list(fillers), word_class=list(fillers.values()))

    @classmethod
    def blocks(cls, findings: Findings) -> Iterator[Block]:
        fillers = findings.frame("cloze_fillers").word_class.value_counts()
        yield (
            f"{_MEANING} Each of {fillers['noun']:,} nouns and {fillers['verb']:,} verbs is tried in the "
            "blank, and the model answers with the class whose words make the utterance more probable in all."
        )
        if findings.rows("cloze", scored_by="blank"):
            yield "A masked model is scored by its prediction at the blank."
        nouns = {row.set: f"{row.noun_clozes:,}" for row in findings.rows("cloze")}
        caption = "Typical words (Wang et al.'s robustness set) exclude forms of be and do, and a few others."
        more = {"with a noun": lambda each: nouns[each.key["set"]]}
        yield score_table(caption, findings.of(cls.name), "blanks", more)


class Fillers(Analysis):
    """The likeliest words for the blanks that the user wrote, and for a few of the clozes."""

    name, title, place, options = "fillers", "The likeliest words for a blank", 36, (BLANKS,)
    tables, needs_corpus, has_baselines = ("top_fillers",), False, False

    def prepare(self) -> None:
        run, self._asked = self.run, list[tuple[str, list[Cloze], list[str]]]()
        known = run.vocabulary.whole_words if run.is_a(CausalModel) else run.vocabulary.cloze_words
        words = [word for word in known.words if word in known]
        _check_fills_blanks(run)
        for text in BLANKS.of(self.request, ()):
            with self.notices.attempt(f"The blank '{text}'"):
                self._asked.append(("every word", [_users_blank(self.own, text)], words))
        if "cloze" not in self.evaluation.skip and run.has_corpus:
            corpus = run.corpus
            # The cloze test says why a corpus has no clozes.
            with suppress(InputError):
                cloze_set = make_clozes(corpus, run.vocabulary)
                self._asked.append(("nouns and verbs", _examples(cloze_set.clozes), list(cloze_set.fillers)))

    @classmethod
    def check(cls, run: Run, request: Request) -> None:
        for text in BLANKS.of(request, ()):
            _check_fills_blanks(run)
            _users_blank(run.ensemble(), text)

    def score(self, ensemble: OurModels) -> Iterator[Float[np.ndarray, "seed cloze rank 2"]]:
        for _, clozes, words in self._asked:
            images = self.run.images("val") if clozes[0].word else None
            yield ensemble.likeliest_fillers(clozes, words, images)

    def describe(self) -> Iterator[Rows]:
        for (among, clozes, words), by_seed in zip(self._asked, self.score(self.own), strict=True):
            for row, place in np.ndindex(by_seed.shape[:2]):
                key, cloze = {"model": self.own.name, "seed": self.own.rows[row]}, clozes[place]
                blank = {"cloze": str(cloze), "word": cloze.word, "among": among}
                ids, probabilities = by_seed[row, place].T
                ranked = {"rank": range(1, len(ids) + 1), "filler": [words[int(each)] for each in ids]}
                yield Rows("top_fillers", **key, **blank, **ranked, probability=probabilities)

    @classmethod
    def blocks(cls, findings: Findings) -> Iterator[Block]:
        rows = []
        for (cloze, word, among), own in findings.groups("top_fillers", ["cloze", "word", "among"]).items():
            for seed, ranked in list(own.groupby("seed"))[:_SEEDS_SHOWN]:
                rows.append([cloze, word or MISSING, among, str(seed), *[*_texts(ranked), *[""] * 5][:5]])
        caption = "The five likeliest words, each with its share among those tried (Wang et al.'s Table 5)."
        yield Table(caption, ["blank", "was", "tried", "seed", *"12345"], rows, 9)

    @classmethod
    def console(cls, findings: Findings) -> Iterator[str]:
        for (cloze, word), own in findings.groups("top_fillers", ["cloze", "word"]).items():
            if not word:
                seed = own.seed.min()
                yield f"{cloze} (seed {seed}): {', '.join(_texts(own[own.seed == seed]))}"


def _check_fills_blanks(run: Run) -> None:
    """Only a causal model takes fillers of several units, and CBOW takes no units at all."""
    if not (run.is_a(CausalModel) or (run.config.objective, run.vocabulary.units) == ("masked", "subwords")):
        run.vocabulary.require_whole_words("With this model, filling a blank")


def _item(cloze: Cloze) -> Row:
    place = {"utterance": cloze.utterance + 1, "position": cloze.position + 1}
    return {**place, "cloze": str(cloze), "word": cloze.word, "word_class": cloze.word_class}


def _texts(ranked: DataFrame) -> list[str]:
    return [f"{row.filler} {row.probability:.1%}" for row in ranked.itertuples()]


def _users_blank(ensemble: OurModels, text: str) -> Cloze:
    tokens = ensemble.tokens(halves := _BLANK.split(text))
    before, after = (tokens[half] for half in halves)
    unknown = [token for token in (*before, *after) if token not in ensemble.vocabulary]
    if unknown and not ensemble.vocabulary.is_open:
        raise InputError(f"--blank '{text}': the model does not know '{unknown[0]}'. Use another word.")
    return Cloze(-1, (*before, "", *after), len(before), "")


def _examples(clozes: Sequence[Cloze]) -> list[Cloze]:
    """Short clozes of both classes, evenly spaced through the split, whatever the model makes of them."""
    examples = []
    for name in ("noun", "verb"):
        members = [cloze for cloze in clozes if cloze.word_class == name]
        members = [cloze for cloze in members if cloze.is_typical and len(cloze.tokens) <= 9] or members
        # Nouns and verbs start at different places, or they would come from the same utterances.
        step = max(1, len(members) // _EXAMPLES_OF_A_CLASS)
        examples += members[step // 2 if name == "verb" else 0 :: step][:_EXAMPLES_OF_A_CLASS]
    return list({(cloze.tokens, cloze.position): cloze for cloze in examples}.values())
