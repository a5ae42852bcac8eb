"""After real input, which of six ways to form a question does a language model prefer?"""

from collections.abc import Container, Iterator

import numpy as np

from data_pipelines import tokenizer_for
from experiments.analysis_tools.blocks import Block, Section, Table
from experiments.analysis_tools.cache import digest
from experiments.analysis_tools.context import Evaluation
from experiments.analysis_tools.contract import Analysis, Estimated
from experiments.analysis_tools.measures import ESTIMATE_COLUMNS, Measure, clustered
from experiments.analysis_tools.request import OWN_ITEMS, Request
from experiments.analysis_tools.scoring import TokenLosses
from experiments.analysis_tools.systems import System
from experiments.analysis_tools.tidy import Read, Rows, Schema
from experiments.analysis_tools.wording import estimate_cells, interval_note, plain
from jaxchild.errors import InputError
from jaxchild.evaluation.six_way import NAMES, TYPES, Item, judge_six_way, six_way_items
from jaxchild.evaluation.spelling import tokens_in
from jaxchild.runs.run import Run

SHARES = Schema("six_way", model=str, set=str, preposed=str, deleted=str, **ESTIMATE_COLUMNS)
CHOICES = Schema("six_way_choices", model=str, seed=int, set=str, question=str, **dict.fromkeys(NAMES, float))
_RIGHT = TYPES.index(("main", "main"))
# Read from the bars of the authors' poster, in percent.
_PUBLISHED = {"LSTM": (1, 40, 18, 16, 12, 13), "Transformer": (0, 31, 23, 19, 6, 21)}


class SixWayChoice(Analysis):
    name, title, tables = "six_way", "Six ways to form a question", (SHARES, CHOICES)
    method = (
        "Of six questions that front and delete the first or the main auxiliary, the one with the lowest "
        "perplexity per token after the fronted word was chosen, and ties were shared."
    )
    sources = ("Yedetore, Linzen, Frank and McCoy (2023), How Poor Is the Stimulus?",)
    needs_corpus, across_conditions = False, True

    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation)
        self._sets: dict[str, list[Item]] = {}
        with evaluation.notices.attempt(f"{self.title}, from the corpus's words"):
            if not evaluation.is_english:
                raise InputError(
                    "Its questions are English, and the corpus is not. Give your own with --six-way."
                )
            self._sets[OWN_ITEMS] = six_way_items(evaluation.heard)
        for name, texts in evaluation.request.six_way.items():
            with evaluation.notices.attempt(f"The six-way items '{name}'"):
                self._sets[name], left_out = _known(texts, self.run, evaluation.heard)
                if left_out:
                    evaluation.notices.warnings.append(f"{name}: {left_out}")
        self._questions = {
            name: TokenLosses(self.run.vocabulary.encode([question for item in items for question in item]))
            for name, items in self._sets.items()
        }

    @classmethod
    def applies(cls, evaluation: Evaluation) -> bool:
        is_generated = evaluation.run.config.architecture.generates_data
        return super().applies(evaluation) and (not is_generated or bool(evaluation.request.six_way))

    @classmethod
    def check(cls, run: Run, request: Request) -> None:
        for texts in request.six_way.values():
            _known(texts, run, run.vocabulary)

    def questions(self, system: System) -> list[TokenLosses]:
        return list(self._questions.values())

    def _choices(self, system: System, name: str) -> np.ndarray:
        return np.array(
            [judge_six_way(self._sets[name], own) for _, own in system.answers(self._questions[name])]
        )

    def _measures(self, system: System, name: str) -> Iterator[Measure]:
        choices, items = self._choices(system, name), self._sets[name]
        # Our items come in twos: one sentence, with its auxiliaries either way round.
        design = clustered(np.arange(len(items)) // 2, "sentences") if name == OWN_ITEMS else {}
        for place, (preposed, deleted) in enumerate(TYPES):
            yield Measure.of(
                system,
                choices[..., place],
                metric=f"six_way/{name}/{NAMES[place]}",
                label=f"six-way choice ({plain(name)}): prepose {preposed}, delete {deleted}",
                items=digest(items),
                unit="items",
                chance=1 / len(TYPES),
                headline=False,
                **design,
            )

    def measures(self, system: System) -> Iterator[Measure]:
        return (measure for name in self._sets for measure in self._measures(system, name))

    def rows(self) -> Iterator[Rows | Estimated]:
        for name, items in self._sets.items():
            questions = [" ".join(item[_RIGHT]) for item in items]
            for system in self.systems:
                key = {"model": system.label, "set": name}
                for (preposed, deleted), measure in zip(TYPES, self._measures(system, name), strict=True):
                    yield Estimated(SHARES, {"set": name, "preposed": preposed, "deleted": deleted}, measure)
                for seed, own in zip(system.seeds, self._choices(system, name), strict=True):
                    yield CHOICES.rows(
                        **key, seed=seed, question=questions, **dict(zip(NAMES, own.T, strict=True))
                    )

    @classmethod
    def sections(cls, read: Read) -> Iterator[Section]:
        shares, rows = read(SHARES), []
        for (name, model), own in shares.groupby(["set", "model"], sort=False):
            cells = [estimate_cells(row) for row in own.itertuples()]
            rows.append(
                [
                    f"{plain(name)} ({own['items'].iloc[0]:,})",
                    model,
                    *(mean for mean, _ in cells),
                    cells[_RIGHT][1],
                ]
            )
        published = [
            ["Yedetore et al.'s", f"their {model}", *map(str, own), ""] for model, own in _PUBLISHED.items()
        ]
        header = ["items", "model", *(" / ".join(each) for each in TYPES), "main / main, 95% interval"]
        blocks: list[Block] = [
            "From 'the boy who is playing can sleep', a question puts the first or the main auxiliary in "
            "front, and deletes the first, the main or neither. Only main / main is grammatical, and first / "
            "first is the linear rule. The published models heard 8 million words, so they are only context.",
            Table(
                "The % (SD) of items on which each type has the lowest perplexity; chance is 16.7. "
                + interval_note(shares.seeds),
                header,
                rows + published,
                2,
            ),
        ]
        yield Section(cls.title, blocks if rows else [])


def _known(texts: list[list[str]], run: Run, heard: Container[str]) -> tuple[list[Item], str]:
    """Return the distinct items in words that the model heard, and a sentence on any others."""
    tokens = tokens_in(
        run.vocabulary, (text for item in texts for text in item), tokenizer_for(run.tokenizer)
    )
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
