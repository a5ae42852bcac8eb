"""Perplexity: of each held-out split, of new and repeated utterances, and by token, word and word class."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
from jaxtyping import Float

from experiments.analyses.contract import WANG, Analysis, Evaluation
from experiments.results.figures import Mark, draw_rows
from experiments.results.findings import Findings
from experiments.results.measures import Measure, clustered
from experiments.results.page import Block, Plot, Section, Table, score_table
from experiments.results.tables import Rows, columns_of
from experiments.results.wording import mean_and_sd
from jaxchild.data.corpus import Utterance
from jaxchild.data.vocabulary import EOS, PAD, SOS
from jaxchild.evaluation import loss_by_class, loss_by_word
from jaxchild.models.contract import LanguageModel
from jaxchild.runs.run import Run
from jaxchild.scoring.cache import digest
from jaxchild.scoring.ensemble import OurModels

_SPLITS = {"val": "validation", "test": "test"}
_MEANINGS = {
    "perplexity": "Perplexity is about how many words a model hesitates between at each step. Lower is better.",
    "pseudo-perplexity": (
        "Pseudo-perplexity is about how many words a model hesitates between, given the words on both sides. "
        "Lower is better. It is not comparable with the perplexity of an LSTM or of the baselines."
    ),
}


def by_session(utterances: Iterable[Utterance]) -> dict[str, Any]:
    """Clusters for items that come from these utterances, one each."""
    return clustered(((each.child, each.session) for each in utterances), "sessions")


class HeldOut:
    """A held-out split of a run, whose losses can be had from the run's models or from n-grams of its corpus."""

    def __init__(self, run: Run, split: str) -> None:
        self.run, self.split = run, split
        self.utterances, self.ids = run.corpus.split(split), run.ids(split)
        self.is_word = ~np.isin(self.ids, (PAD, SOS, EOS))

    @cached_property
    def order(self) -> list[int]:
        """The utterances in alphabetical order, in which two corpora that hold the same ones agree."""
        return sorted(range(len(self.utterances)), key=lambda row: self.utterances[row].tokens)

    def losses(self, ensemble: OurModels) -> Float[np.ndarray, "seed utterance time"]:
        return ensemble.token_losses(self.ids, self.run.images(self.split))

    def perplexity(self, ensemble: OurModels, **described: Any) -> Measure:
        """Each utterance's mean loss, weighted by its words, in alphabetical `order`."""
        utterances, is_word = [self.utterances[row] for row in self.order], self.is_word[self.order]
        name, words = ensemble.objective.measure, is_word.sum(1)
        # Perplexities are comparable only if all this is the same.
        units = ensemble.objective, self.run.config.data.max_length, sorted(self.run.vocabulary.words)
        return Measure.of(
            ensemble,
            (self.losses(ensemble)[:, self.order] * is_word).sum(2) / words,
            test=digest(units, [each.tokens for each in utterances]),
            unit="utterances",
            metric=f"{self.split}_{name.replace('-', '_')}",
            label=f"{_SPLITS[self.split]} {name}",
            key={"split": self.split},
            scale="perplexity",
            weights=words,
            topic="predicting new speech",
            meaning=_MEANINGS[name],
            **by_session(utterances),
            **described,
        )


class Losses(Analysis):
    name, title, place = "losses", "Perplexity and loss", 30
    tables = "perplexity", "class_losses", "word_losses", "token_losses"
    method = (
        "Perplexity is the exponential of the mean loss over held-out words, without the marks for an "
        "utterance's start and end. Its baseline is an interpolated Kneser-Ney trigram of the same training "
        "split and vocabulary."
    )
    sources = (WANG, "Kneser and Ney (1995)")

    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation)
        runs = {run for run in evaluation.runs.values() if run.has_corpus and run.is_a(LanguageModel)}
        self._held_out = {run: [HeldOut(run, split) for split in _SPLITS] for run in runs}

    @property
    def models(self) -> list[OurModels]:
        others = [
            each for each in self.evaluation.compared if self.evaluation.runs[each.name] in self._held_out
        ]
        return [*super().models, *others]

    def score(self, ensemble: OurModels) -> list[Float[np.ndarray, "seed utterance time"]]:
        return [each.losses(ensemble) for each in self._held_out[self.evaluation.runs[ensemble.name]]]

    def measure(self, ensemble: OurModels) -> Iterator[Measure | Rows]:
        for held_out in self._held_out[self.evaluation.runs[ensemble.name]]:
            # Training records these two. Validation chose the epoch, so the test set leads the report.
            measure = held_out.perplexity(ensemble, is_recorded=False, headline=held_out.split == "test")
            yield measure
            name, words = ensemble.objective.measure, held_out.is_word.sum()
            yield measure.seed_rows("perplexity", measure=name, value=measure.values, words=words)

    def describe(self) -> Iterator[Rows]:
        for ensemble, held_out in product(super().models, self._held_out[self.run]):
            rows, columns = np.nonzero(held_out.is_word)
            places = [
                (held_out.utterances[row], column - 1) for row, column in zip(rows, columns, strict=True)
            ]
            tokens = [utterance.tokens[place] for utterance, place in places]
            described = {
                "split": held_out.split,
                "utterance": rows + 1,
                "position": columns,
                "token": tokens,
                "known": [token in self.run.vocabulary for token in tokens],
                "word_class": [
                    utterance.tags[place] if utterance.tags else "" for utterance, place in places
                ],
            }
            for seed, losses in zip(ensemble.rows, held_out.losses(ensemble), strict=True):
                key, scored = (
                    {"model": ensemble.name, "seed": seed},
                    (losses, held_out.utterances, self.run.vocabulary),
                )
                yield Rows("token_losses", **key, **described, loss=losses[rows, columns])
                if held_out.split == "val":
                    by_class = columns_of(loss_by_class(*scored))
                    yield Rows("class_losses", **key, **by_class, measure=ensemble.objective.measure)
                    yield Rows.of("word_losses", loss_by_word(*scored), **key)

    @classmethod
    def sections(cls, findings: Findings) -> Iterator[Section]:
        losses, measures = findings.frame("class_losses"), findings.of(cls.name)
        name = losses.measure.iloc[0]
        # A model that sees later words shares no table and no axis with those that do not.
        losses, loss = losses[losses.measure == name], name.replace("perplexity", "loss")
        rows, marks = dict[str, list[str]](), []
        for (word_class, model), own in losses.groupby(["word_class", "model"], sort=False):
            tokens = f"{own.tokens.iloc[0]:,}"
            rows.setdefault(word_class, [word_class, tokens]).append(mean_and_sd(own.loss, 2, 1))
            marks.append(Mark(f"{word_class} ({tokens})", model, own.loss.mean(), seeds=own.loss.tolist()))
        axis: dict[str, Any] = {
            "xlabel": f"mean validation {loss} (nats)",
            "ylabel": "word class (tokens)",
            "xlim": (0, None),
        }
        caption = f"Validation {loss} by word class. Lower is better. Ticks are single seeds."
        plot = Plot("class_losses", f"{loss} by word class", caption, partial(draw_rows, marks=marks, **axis))
        tests = {each.test for each in measures if each.model == measures[0].model}
        blocks: list[Block] = [
            "A word's loss is minus the natural log of its probability, in nats. Perplexity is exp(mean loss) "
            "over the held-out words, without the marks for an utterance's start and end. It compares models "
            "only on one vocabulary and one split. Kneser-Ney is the baseline to beat. The bigram and unigram "
            "are Wang et al.'s, and that bigram's scores do not sum to one.",
            score_table(
                "On the held-out splits.", [each for each in measures if each.test in tests], "measure"
            ),
            score_table(
                "Not comparable with the above: these models see other context, or have another vocabulary or split.",
                [each for each in measures if each.test not in tests],
                "measure",
                folded=True,
            ),
            Table(
                f"Mean validation {loss} in nats (SD), by each token's tag.",
                ["word class", "tokens", *losses.model.unique()],
                list(rows.values()),
            ),
            plot if (losses.word_class != "untagged").any() else None,
        ]
        yield Section(cls.title, blocks)


class Novelty(Analysis):
    """How much of validation training already holds word for word, and the perplexity of the rest."""

    name, title, place, tables = "novelty", "New and repeated utterances", 32, ("verbatim",)
    method = "Validation utterances that do not occur word for word in training were also scored apart."

    def __init__(self, evaluation: Evaluation) -> None:
        super().__init__(evaluation)
        self._validation, heard = HeldOut(self.run, "val"), set(self.run.corpus.sentences("train"))
        self._sentences = [self._validation.utterances[row].tokens for row in self._validation.order]
        self._is_repeated = np.array([sentence in heard for sentence in self._sentences])

    def score(self, ensemble: OurModels) -> list[Float[np.ndarray, "seed utterance time"]]:
        return [self._validation.losses(ensemble)]

    def measure(self, ensemble: OurModels) -> Iterator[Measure]:
        whole = self._validation.perplexity(ensemble)
        for name, among in (("new", ~self._is_repeated), ("repeated", self._is_repeated)):
            if among.any():
                label = f"{ensemble.objective.measure} of {name} utterances"
                yield whole.among(
                    among, metric=f"{whole.metric}/{name}", label=label, key={"split": "val", "among": name}
                )

    def describe(self) -> Iterator[Rows]:
        repeated = self._is_repeated
        by_tokens = np.average(repeated, weights=list(map(len, self._sentences)))
        yield Rows(
            "verbatim",
            utterances=len(repeated),
            verbatim=repeated.sum(),
            share=repeated.mean(),
            token_share=by_tokens,
        )

    @classmethod
    def sections(cls, findings: Findings) -> Iterator[Section]:
        measures, row = findings.of(cls.name), findings.frame("verbatim").iloc[0]
        # A pseudo-perplexity shares no table with the baselines' perplexities.
        tests = {each.test for each in measures if each.model == measures[0].model}
        blocks: list[Block] = [
            f"Of {row.utterances:,} validation utterances, {row.verbatim:,} ({row.share:.1%}, with "
            f"{row.token_share:.1%} of the tokens) occur word for word in training.",
            score_table(
                "Remembering is enough for the repeated ones.",
                [each for each in measures if each.test in tests],
                "measure",
            ),
        ]
        yield Section(cls.title, blocks)
