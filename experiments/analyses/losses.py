"""Perplexity: of each held-out split, of new and repeated utterances, and by token, word and word class."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
from jaxtyping import Float

from experiments.analyses.contract import WANG, Analysis
from experiments.results.figures import Mark, draw_rows
from experiments.results.findings import Findings
from experiments.results.measures import Measure, clustered
from experiments.results.page import Block, Plot, Table, score_table
from experiments.results.tables import Rows, columns_of
from experiments.results.wording import mean_and_sd
from jaxchild.data.corpus import Corpus, Utterance
from jaxchild.data.vocabulary import EOS, PAD, SOS, Vocabulary
from jaxchild.evaluation import loss_by_class, loss_by_word
from jaxchild.models.contract import CausalModel, LanguageModel
from jaxchild.runs.run import Run
from jaxchild.scoring.cache import digest
from jaxchild.scoring.our_models import OurModels

_SPLITS = {"val": "validation", "test": "test"}
_MEANINGS = {
    "perplexity": "Perplexity is roughly how many words a model hesitates between. Lower is better.",
    "pseudo-perplexity": (
        "Pseudo-perplexity is roughly how many words a model hesitates between, given the words on both "
        "sides. Lower is better. It cannot be compared with the perplexity of an LSTM or a trigram."
    ),
    "bits": (
        "Bits per word counts all that a model needs to write the speech out, with the ends of utterances "
        "and the spelling of unknown words. So it compares any vocabularies and units. Lower is better."
    ),
}


def by_session(utterances: Iterable[Utterance]) -> dict[str, Any]:
    """Clusters for items that come from these utterances, one each."""
    return clustered(((each.child, each.session) for each in utterances), "sessions")


class HeldOut:
    """A held-out split of a run or of an `other` corpus, to be scored by the run's models or its n-grams."""

    def __init__(self, run: Run, split: str, other: Corpus | None = None) -> None:
        self.run, self.split, self.corpus = run, split, other or run.corpus
        self.utterances, self.sentences = self.corpus.split(split), self.corpus.sentences(split)
        # Subwords and characters score every word as itself, heard or not.
        self.vocabulary = (
            Vocabulary.from_sentences(self.sentences, 1) if run.vocabulary.is_open else run.vocabulary
        )
        self.ids = run.config.encode(self.corpus, split, self.vocabulary)
        self.is_word = ~np.isin(self.ids, (PAD, SOS, EOS))

    @cached_property
    def order(self) -> list[int]:
        """An order in which two corpora agree if they hold the same utterances, even with shuffled words."""
        keys = [(sorted(each.tokens), each.session) for each in self.utterances]
        return sorted(range(len(keys)), key=keys.__getitem__)

    def losses(self, ensemble: OurModels) -> Float[np.ndarray, "seed utterance time"]:
        """The loss of each of `ids`, which are whole words."""
        images = self.run.images(self.split) if self.corpus is self.run.corpus else None
        return ensemble.word_losses(self.sentences, images, self.ids.shape[1])

    def perplexity(self, ensemble: OurModels, **described: Any) -> Measure:
        """Each utterance's mean loss, weighted by its words, in `order`."""
        name, totals = ensemble.objective.measure, (self.losses(ensemble) * self.is_word).sum(2)
        measure = self._per_word(ensemble, totals, name, "perplexity", sorted(self.run.vocabulary.words))
        return replace(measure, meaning=_MEANINGS[name], **described)

    def bits_per_word(self, ensemble: OurModels, **described: Any) -> Measure:
        """The same with EOS and the spelling of unknown words, so that any vocabularies can be compared."""
        totals = (self.losses(ensemble).sum(2, dtype=float) + self._spelling[None]) / math.log(2)
        measure = self._per_word(ensemble, totals, "bits per word", "bits")
        return replace(measure, meaning=_MEANINGS["bits"], **described)

    @cached_property
    def _spelling(self) -> Float[np.ndarray, " utterance"]:
        return self.run.spelling_losses(self.split, self.corpus)

    def _per_word(
        self, ensemble: OurModels, totals: np.ndarray, name: str, scale: str, *shared: Any
    ) -> Measure:
        utterances, words = [self.utterances[row] for row in self.order], self.is_word[self.order].sum(1)
        # Scores are comparable only if all this is the same.
        test = digest(
            (ensemble.objective, self.run.config.data.max_length, *shared),
            [sorted(each.tokens) for each in utterances],
        )
        design = {"weights": words, "topic": "predicting new speech", **by_session(utterances)}
        measure = Measure.of(
            ensemble, totals[:, self.order] / words, test=test, unit="utterances", scale=scale, **design
        )
        metric = f"{self.split}_{name.replace('-', '_').replace(' ', '_')}"
        return measure.named(metric, f"{_SPLITS[self.split]} {name}", split=self.split)


class Losses(Analysis):
    name, title, place = "losses", "Perplexity and loss", 30
    tables = "perplexity", "class_losses", "word_losses", "token_losses", "units"
    method = (
        "Perplexity is the exponential of the mean loss over held-out words, without the marks for an "
        "utterance's start and end. Its baseline is an interpolated Kneser-Ney n-gram of the same training "
        "split and vocabulary. Bits per word includes the end marks. It charges each <unk> for its spelling, "
        "under a Kneser-Ney 5-gram of the characters of the distinct training words."
    )
    sources = (WANG, "Kneser and Ney (1995)")

    def prepare(self) -> None:
        runs = self.evaluation.runs
        usable = {run for run in runs.values() if run.has_corpus and run.is_a(LanguageModel)}
        splits = {run: [HeldOut(run, split) for split in _SPLITS] for run in usable}
        self._held_out = {name: splits[run] for name, run in runs.items() if run in usable}
        self.models += [each for each in self.evaluation.compared if each.name in self._held_out]
        # Only bits per word compare other units or vocabularies. Otherwise they repeat perplexity's test.
        self._leads_with_bits = len({run.config.data for run in usable}) > 1

    def score(self, ensemble: OurModels) -> list[Float[np.ndarray, "seed utterance time"]]:
        return [each.losses(ensemble) for each in self._held_out[ensemble.name]]

    def measure(self, ensemble: OurModels) -> Iterator[Measure | Rows]:
        for held_out in self._held_out[ensemble.name]:
            # Training records these two. Validation chose the epoch, so the test set leads the report.
            measure = held_out.perplexity(ensemble, is_recorded=False, headline=held_out.split == "test")
            yield measure
            name, words = ensemble.objective.measure, held_out.is_word.sum()
            yield measure.seed_rows("perplexity", measure=name, value=measure.values, words=words)
            if ensemble.is_a(CausalModel):
                bits, leads = held_out.bits_per_word(ensemble, is_recorded=False), self._leads_with_bits
                yield replace(bits, repeats=not leads, headline=leads and measure.headline)

    def describe(self) -> Iterator[Rows]:
        vocabulary, models = self.run.vocabulary, [self.own, *self.evaluation.baselines]
        if vocabulary.is_open:
            ratio = self.run.results["corpus"]["units_per_word"]
            yield Rows("units", vocabulary=vocabulary.description, units_per_word=ratio)
        for held_out, ensemble in product(self._held_out[self.own.name], models):
            (rows, columns), utterances = np.nonzero(held_out.is_word), held_out.utterances
            places = [(utterances[row], column - 1) for row, column in zip(rows, columns, strict=True)]
            tokens = [utterance.tokens[place] for utterance, place in places]
            tags = [utterance.tags[place] if utterance.tags else "" for utterance, place in places]
            where = {"split": held_out.split, "utterance": rows + 1, "position": columns}
            what = {"token": tokens, "known": [token in vocabulary for token in tokens], "word_class": tags}
            for seed, losses in zip(ensemble.rows, held_out.losses(ensemble), strict=True):
                key = {"model": ensemble.name, "seed": seed}
                yield Rows("token_losses", **key, **where, **what, loss=losses[rows, columns])
                if held_out.split == "val":
                    by_class = columns_of(loss_by_class(losses, utterances, held_out.vocabulary))
                    yield Rows("class_losses", **key, **by_class, measure=ensemble.objective.measure)
                    yield Rows.of("word_losses", loss_by_word(losses, utterances, held_out.vocabulary), **key)

    @classmethod
    def blocks(cls, findings: Findings) -> Iterator[Block]:
        # A model that sees later words shares no table and no axis with those that do not.
        name, losses = next(iter(findings.groups("class_losses", "measure").items()))
        perplexities = [each for each in findings.of(cls.name) if each.scale == "perplexity"]
        loss, comparable = name.replace("perplexity", "loss"), _comparable(perplexities)
        baselines = "only count runs of three, two or one words. The trigram is the one to beat"
        if units := findings.rows("units"):
            baselines = "only count runs of units. The one to beat counts as many as make three words"
        yield (
            "A word's loss is minus the natural log of the probability that the model gave it, in nats. "
            "Perplexity is exp(mean loss) over held-out words: validation speech guides training, and test "
            f"speech does not. The baselines {baselines}. The others are Wang et al.'s, and their bigram's "
            "scores do not sum to one."
        )
        if units:
            yield (
                f"The model reads {units[0].vocabulary}, {units[0].units_per_word:.2f} to a word. A word's "
                "loss is the sum of its units'. It spells every word out, so its perplexity is higher than "
                "that of a model with <unk>. Compare those by bits per word."
            )
        yield score_table(_MEANINGS[name], comparable, "measure")
        caption = "Not comparable with the above: these models have other context, vocabulary or utterances."
        others = [each for each in perplexities if each not in comparable]
        yield score_table(caption, others, "measure", folded=True)
        bits = [each for each in findings.of(cls.name) if each.scale == "bits"]
        yield score_table(_MEANINGS["bits"], _comparable(bits), "measure")
        rows, marks = dict[str, list[str]](), []
        for (word_class, model), own in losses.groupby(["word_class", "model"], sort=False):
            tokens = f"{own.tokens.iloc[0]:,}"
            rows.setdefault(word_class, [word_class, tokens]).append(mean_and_sd(own.loss, 2, 1))
            marks.append(Mark(f"{word_class} ({tokens})", model, own.loss.mean(), seeds=own.loss.tolist()))
        caption = f"Mean validation {loss} in nats, by word class. Lower is better."
        header = ["word class", "tokens", *losses.model.unique()]
        yield Table(f"{caption} Brackets hold the SD over seeds.", header, list(rows.values()))
        if list(rows) != ["untagged"]:
            xlabel, ylabel = f"mean validation {loss} (nats)", "word class (tokens)"
            draw = partial(draw_rows, marks=marks, xlabel=xlabel, ylabel=ylabel, xlim=(0, None))
            yield Plot("class_losses", f"{loss} by word class", f"{caption} Ticks are single seeds.", draw)


class Novelty(Analysis):
    """How much of validation training already holds word for word, and the perplexity of the rest."""

    name, title, place, tables = "novelty", "New and repeated utterances", 32, ("verbatim",)
    method = "Validation utterances that do not occur word for word in training were also scored apart."

    def prepare(self) -> None:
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
                yield whole.among(among).named(f"{whole.metric}/{name}", label, among=name)

    def describe(self) -> Iterator[Rows]:
        repeated, lengths = self._is_repeated, list(map(len, self._sentences))
        shares = {"share": repeated.mean(), "token_share": np.average(repeated, weights=lengths)}
        yield Rows("verbatim", utterances=len(repeated), verbatim=repeated.sum(), **shares)

    @classmethod
    def blocks(cls, findings: Findings) -> Iterator[Block]:
        (row,) = findings.rows("verbatim")
        yield (
            f"Of {row.utterances:,} validation utterances, {row.verbatim:,} ({row.share:.1%}, with "
            f"{row.token_share:.1%} of the tokens) occur word for word in training."
        )
        caption = "Memory is enough for the repeated ones, so the new ones show better what was learned."
        yield score_table(caption, _comparable(findings.of(cls.name)), "measure")


def _comparable(measures: Sequence[Measure]) -> list[Measure]:
    """Those of the first model, which is the run's own, and of the others that took the same tests."""
    tests = {each.test for each in measures if each.model == measures[0].model}
    return [each for each in measures if each.test in tests]
