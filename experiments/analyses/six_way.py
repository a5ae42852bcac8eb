"""After real input, which of six ways to form a question does a language model prefer?"""

from collections.abc import Container, Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Float

from experiments.analyses.contract import Analysis, File, Option, Request
from experiments.results.findings import Findings
from experiments.results.measures import Measure, clustered
from experiments.results.page import Block, Table, score_table
from experiments.results.tables import Rows, grouped
from jaxchild.errors import InputError
from jaxchild.evaluation.six_way import NAMES, TYPES, Item, judge_six_way, read_six_way, six_way_items
from jaxchild.runs.run import Run
from jaxchild.scoring.cache import digest
from jaxchild.scoring.our_models import OurModels

_OWN_ITEMS = "own_words"
_RIGHT, _CHANCE = TYPES.index(("main", "main")), 1 / len(TYPES)
# Read from the bars of the authors' poster, in percent.
_PUBLISHED = {"LSTM": (1, 40, 18, 16, 12, 13), "Transformer": (0, 31, 23, 19, 6, 21)}


def _read(path: File) -> dict[str, list[list[str]]]:
    if (name := Path(path).stem) == _OWN_ITEMS:
        raise InputError("Six-way items are named after their file, and that name is taken. Rename it.")
    return {name: [list(map(" ".join, item)) for item in read_six_way(path)]}


ITEMS = Option("--six-way", "Six-way items, as Yedetore et al.'s.", repeats=True, read=_read)


class SixWayChoice(Analysis):
    name, title, place, options = "six_way", "Six ways to form a question", 46, (ITEMS,)
    tables = item_tables = ("six_way_choices",)
    method = (
        "Of six questions that front and delete the first or the main auxiliary, the one with the lowest "
        "perplexity per token after the fronted word was chosen, and ties were shared."
    )
    sources = ("Yedetore, Linzen, Frank and McCoy (2023), How Poor Is the Stimulus?",)
    needs_corpus, across_conditions = False, True

    def prepare(self) -> None:
        self._sets: dict[str, list[Item]] = {}
        with self.notices.attempt(f"{self.title}, from the corpus's words"):
            if not self.evaluation.is_english:
                raise InputError("Its questions are English, and the corpus is not. Use --six-way FILE.")
            self._sets[_OWN_ITEMS] = six_way_items(self.evaluation.heard)
        for name, texts in ITEMS.of(self.request, {}).items():
            with self.notices.attempt(f"The six-way items '{name}'"):
                self._sets[name], left_out = _known(texts, self.own, self.evaluation.heard)
                if left_out:
                    self.notices.warnings.append(f"{name}: {left_out}")

    def applies(self) -> bool:
        return super().applies() and (ITEMS.key in self.request or not self.run.config.is_generated)

    @classmethod
    def check(cls, run: Run, request: Request) -> None:
        for texts in ITEMS.of(request, {}).values():
            _known(texts, run.ensemble(), run.vocabulary)

    def score(self, ensemble: OurModels) -> Iterator[Float[np.ndarray, "seed question time"]]:
        for items in self._sets.values():
            yield ensemble.word_losses([each for item in items for each in item])

    def measure(self, ensemble: OurModels) -> Iterator[Measure | Rows]:
        for (name, items), losses in zip(self._sets.items(), self.score(ensemble), strict=True):
            choices = np.array([judge_six_way(items, own) for own in losses])
            # Our items come in twos: one sentence, with its auxiliaries either way round.
            design = clustered(np.arange(len(items)) // 2, "sentences") if name == _OWN_ITEMS else {}
            design["test"] = digest(items)
            for place, (preposed, deleted) in enumerate(TYPES):
                measure = Measure.of(ensemble, choices[..., place], unit="items", chance=_CHANCE, **design)
                part = f"fronts {preposed}, deletes {deleted} ({_set_name(name)})"
                metric, label = f"six_way/{name}/{NAMES[place]}", f"six-way choice: {part}"
                yield measure.named(metric, label, part, set=name, preposed=preposed, deleted=deleted)
            questions = [" ".join(item[_RIGHT]) for item in items]
            for seed, own in zip(ensemble.rows, choices, strict=True):
                credits = dict(zip(NAMES, own.T, strict=True))
                key = {"model": ensemble.name, "seed": seed, "set": name}
                yield Rows("six_way_choices", **key, question=questions, **credits)

    @classmethod
    def blocks(cls, findings: Findings) -> Iterator[Block]:
        yield (
            "To make a question of 'the boy who is playing can sleep', one could front the first or the main "
            "auxiliary, and delete the first, the main or none. Only main / main is grammatical, and first / "
            "first is the linear rule. The published models heard 8 million words, so they are only context."
        )
        rows, measures = [], findings.of(cls.name)
        for (name, model), own in grouped(measures, lambda each: (each.key["set"], each.model)).items():
            means = (each.text(each.estimate.mean) for each in own)
            rows.append([_set_name(name), model, own[0].size, *means])
        rows += [["Yedetore et al.", model, "", *map(str, own)] for model, own in _PUBLISHED.items()]
        caption = "The percentage of items where each way (fronted / deleted) is likeliest. Chance is 16.7."
        yield Table(caption, ["set", "model", "items", *map(" / ".join, TYPES)], rows, 3)
        yield score_table("The same, with intervals.", measures, "choice", folded=True)


def _set_name(name: str) -> str:
    return "the corpus's words" if name == _OWN_ITEMS else f"‘{name}’"


def _known(texts: list[list[str]], ensemble: OurModels, heard: Container[str]) -> tuple[list[Item], str]:
    """Return the distinct items in words that the model heard, and a sentence on any others."""
    tokens = ensemble.tokens(text for item in texts for text in item)
    items = list(dict.fromkeys(tuple(tokens[text] for text in item) for item in texts))
    if alike := next((item for item in items if len(set(item)) < len(TYPES)), None):
        raise InputError(f"Two questions of the item '{' '.join(alike[0])}' have the same tokens. Mend it.")
    lacking = [{word for question in item for word in question if word not in heard} for item in items]
    kept = [item for item, words in zip(items, lacking, strict=True) if not words and min(map(len, item)) > 1]
    named = ", ".join(sorted(set().union(*lacking))[:10])
    if not kept:
        raise InputError(f"Every item has a word that the model never heard, such as {named}.")
    left_out = (
        f"{len(items) - len(kept):,} of {len(items):,} six-way items are left out, for words that the model "
        f"never heard, such as {named}."
    )
    return kept, left_out if len(kept) < len(items) else ""
