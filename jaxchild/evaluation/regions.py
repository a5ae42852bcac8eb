"""Surprisal by region, and whether a suite's predictions hold for each item."""

import math
import os
import warnings
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from jaxchild.data.column_names import ITEM_COLUMNS, REGION_COLUMNS, SURPRISAL_COLUMNS
from jaxchild.data.table_file import TableFile
from jaxchild.errors import InputError
from jaxchild.evaluation.formulas import Reference
from jaxchild.evaluation.region_suites import METRICS, WHOLE_SENTENCE, RegionSuite, plain_key
from jaxchild.evaluation.scoring import Sentence, TokenModel, word_losses
from jaxchild.evaluation.spelling import tokens_for, tokens_in
from jaxchild.evaluation.statistics import as_numbers

TokenScorer = Callable[[list[Sentence]], Sequence[ArrayLike]]
"""Maps sentences, each a tuple of tokens, to each token's loss in nats, given the tokens before it."""


@dataclass(frozen=True)
class RegionResults:
    """`surprisals` are in bits. Their axes follow the suite's `items`, `conditions` and `regions`.

    `unknown_words[item, condition, region]` are the tokens outside the vocabulary. `left_out` has the items
    that `accuracies` does not count: one that repeats an earlier item, one whose conditions are all the same,
    and one with a word that a run's model can only score as `<unk>`.
    """

    suite: RegionSuite
    surprisals: Float[np.ndarray, "item condition region"] = field(repr=False)
    correct: Bool[np.ndarray, "prediction item"] = field(repr=False)
    unknown_words: Mapping[tuple[str, str, str], Sentence] = field(default_factory=dict, repr=False)
    left_out: frozenset[str] = frozenset()

    @property
    def counted(self) -> Bool[np.ndarray, " item"]:
        """For each item, whether `accuracies` counts it."""
        return np.array([item not in self.left_out for item in self.suite.items])

    @property
    def accuracies(self) -> list[float]:
        """For each prediction, the share of the counted items for which it holds. It is NaN without any."""
        return [float(row.mean()) if row.size else math.nan for row in self.correct[:, self.counted]]

    @property
    def unknown_counts(self) -> Int[np.ndarray, " item"]:
        """For each item, its tokens outside the vocabulary, in all conditions."""
        return np.array([len(self._unknown_in(item)) for item in self.suite.items])

    def rows(self) -> list[dict[str, Any]]:
        """One row for each item, condition and region."""
        suite, surprisals = self.suite, self.surprisals.ravel().tolist()
        return [
            {
                "suite": suite.name,
                "item": item,
                "condition": condition,
                "region": region,
                "region_name": suite.regions[region],
                "text": suite.sentences[item, condition][region],
                "unknown_tokens": len(self.unknown_words.get((item, condition, region), ())),
                "surprisal_bits": bits,
            }
            for (item, condition, region), bits in zip(suite.cells, surprisals, strict=True)
        ]

    def verdict_rows(self) -> list[dict[str, Any]]:
        """One row for each prediction, numbered from 1, and item."""
        return [
            {
                "suite": self.suite.name,
                "prediction": number,
                "item": item,
                "correct": int(holds),
                "unknown_tokens": len(unknown := self._unknown_in(item)),
                "unknown_words": " ".join(dict.fromkeys(unknown)),
            }
            for number, verdicts in enumerate(self.correct, 1)
            for item, holds in zip(self.suite.items, verdicts, strict=True)
        ]

    def _unknown_in(self, item: str) -> list[str]:
        cells = product([item], self.suite.conditions, self.suite.regions)
        return [word for cell in cells for word in self.unknown_words.get(cell, ())]


def score_regions(
    suite: RegionSuite,
    score: TokenScorer | TokenModel,
    vocabulary: Container[str] | None = None,
    tokenize: Callable[[str], Sequence[str]] = str.split,
) -> RegionResults:
    """Score each region of a suite with a model that predicts the next token, and judge the predictions.

    Args:
        suite: from `read_region_suite`.
        score: one of our models, or a function from tuples of tokens to each token's loss in nats.
        vocabulary: the words that the model knows; by default our model's own. Others are counted.
        tokenize: a function from a region's text to its tokens. By default, text is tokenised as our model's
            corpus was, and for a function it is split at spaces.

    Example:
        results = score_regions(suite, run.model(seed=0))
        print(results.accuracies, results.unknown_counts)
    """
    is_model = hasattr(score, "token_losses")
    if is_model and vocabulary is None:
        vocabulary = score.vocabulary  # type: ignore[union-attr]
    written = [text for texts in suite.sentences.values() for text in texts.values()]
    if is_model and tokenize is str.split:
        tokens_of = tokens_for(score, written)
    else:
        tokens_of = tokens_in(vocabulary, written, tokenize)
    regions = [[tokens_of[text] for text in texts.values()] for texts in suite.sentences.values()]
    sentences = [sum(parts, ()) for parts in regions]
    losses = _token_losses(score, list(dict.fromkeys(sentences)))
    by_region = [
        np.split(losses[sentence], np.cumsum(list(map(len, parts)))[:-1])
        for sentence, parts in zip(sentences, regions, strict=True)
    ]
    results = judge_region_losses(suite, by_region, tokens_of, vocabulary)
    lacking = {item for (item, *_), words in results.unknown_words.items() if words} if is_model else set()
    if lacking:
        named = ", ".join(sorted({word for words in results.unknown_words.values() for word in words})[:10])
        warnings.warn(
            f"{len(lacking):,} of the {len(suite.items):,} items of '{suite.name}' are left out of "
            f"`accuracies`, for words that the model lacks: {named}.",
            stacklevel=2,
        )
    return replace(results, left_out=results.left_out | lacking)


def judge_region_losses(
    suite: RegionSuite,
    losses: Sequence[Sequence[ArrayLike]],
    tokens: Mapping[str, Sentence],
    heard: Container[str] | None,
) -> RegionResults:
    """Judge a suite on the losses of any model's tokens, in nats, by sentence and region as spoken.

    `tokens` maps a region's text to the corpus's tokens, which decide what is `left_out`. Those that were not
    `heard` are `unknown_words`, and their items still count.
    """
    if list(map(len, losses)) != list(map(len, suite.sentences.values())):
        raise InputError(f"Give losses for every region of each of the {len(suite.sentences):,} sentences.")
    surprisals, unknown = {}, {}
    for ((item, condition), texts), of_sentence in zip(suite.sentences.items(), losses, strict=True):
        for (region, text), of_region in zip(texts.items(), of_sentence, strict=True):
            bits, cell = np.asarray(of_region, np.float64) / math.log(2), (item, condition, region)
            if bits.ndim != 1 or not np.isfinite(bits).all() or (tokens[text] and not bits.size):
                raise InputError(
                    f"Region {region} of item {item} in the condition '{condition}' of '{suite.name}' "
                    f"('{text}') needs one finite loss for each of its tokens, and has {of_region}."
                )
            surprisals[cell] = METRICS[suite.metric](bits) if bits.size else 0
            unknown[cell] = tuple(word for word in tokens[text] if heard is not None and word not in heard)
    results = judge_regions(suite, np.reshape([surprisals[cell] for cell in suite.cells], suite.shape))
    return replace(results, unknown_words=unknown, left_out=_uninformative(suite, tokens))


def judge_regions(suite: RegionSuite, surprisals: ArrayLike | str | os.PathLike[str]) -> RegionResults:
    """Judge a suite's predictions on surprisals, in bits, that were computed elsewhere.

    Args:
        suite: from `read_region_suite`.
        surprisals: an array `[item, condition, region]`, or a table with the columns `item`, `condition`,
            `region` and `surprisal`. If it has a `suite` column, only this suite's rows are read.

    Example:
        judge_regions(read_region_suite("cleft.json"), "gpt2.csv").accuracies
    """
    if isinstance(surprisals, str | os.PathLike):
        surprisals = _read_surprisals(Path(surprisals), suite)
    bits = as_numbers(surprisals, "The surprisals")
    if bits.shape != suite.shape:
        raise InputError(f"Give surprisals [item, condition, region]: {suite.shape}, not {bits.shape}.")
    if bits.min() < -1e-3:
        raise InputError("Some surprisals are negative. A surprisal is minus the log of a probability.")

    def surprisal(reference: Reference) -> Float[np.ndarray, " item"]:
        regions = bits[:, suite.condition_place(reference.condition)]
        is_whole = reference.region == WHOLE_SENTENCE
        return regions.sum(1) if is_whole else regions[:, suite.region_place(reference.region)]

    correct = np.array([formula.holds(surprisal) for formula in suite.predictions], bool)
    return RegionResults(suite, bits, correct.reshape(-1, len(suite.items)), {}, _uninformative(suite, {}))


def _uninformative(suite: RegionSuite, tokens: Mapping[str, Sentence]) -> frozenset[str]:
    """The items that repeat an earlier one, or whose conditions are all the same, in `tokens` or as text."""
    firsts: dict[tuple[Any, ...], str] = {}
    for item in suite.items:
        sentences = (suite.sentences[item, condition].items() for condition in suite.conditions)
        conditions = tuple(tuple((key, tokens.get(text, text)) for key, text in each) for each in sentences)
        if len(conditions) == 1 or len(set(conditions)) > 1:
            firsts.setdefault(conditions, item)
    return frozenset(suite.items) - set(firsts.values())


def _token_losses(score: Any, sentences: list[Sentence]) -> dict[Sentence, np.ndarray]:
    """Each sentence's losses, one for each token, from a model or a function."""
    if not hasattr(score, "token_losses"):
        given = [np.asarray(row, np.float64) for row in score(sentences)]
    elif getattr(score, "objective", "causal") == "causal":
        rows = np.asarray(word_losses(score, sentences), np.float64)
        given = [row[1 : len(sentence) + 1] for row, sentence in zip(rows, sentences, strict=True)]
    else:
        raise InputError("Surprisal by region needs a model that predicts each word from those before it.")
    if len(given) != len(sentences):
        raise InputError(f"The scorer must give {len(sentences)} rows, one a sentence, not {len(given)}.")
    for sentence, row in zip(sentences, given, strict=True):
        if row.shape != (len(sentence),) or not np.isfinite(row).all():
            raise InputError(
                f"The scorer must give one finite loss for each of the {len(sentence)} tokens of "
                f"'{' '.join(sentence)}', with none for a start or end mark. It gave {row.round(2).tolist()}."
            )
    return dict(zip(sentences, given, strict=True))


def _read_surprisals(path: Path, suite: RegionSuite) -> Float[np.ndarray, "item condition region"]:
    found: dict[tuple[str, ...], float] = {}
    needed = ITEM_COLUMNS | {"region": REGION_COLUMNS["region"]} | SURPRISAL_COLUMNS
    for place, _, _, row in TableFile(path).entries(needed, {"suite": ("suite",)}):
        if row.get("suite", suite.name).casefold() != suite.name.casefold():
            continue
        key = tuple(plain_key(row[name]).casefold() for name in ("item", "condition", "region"))
        if key in found:
            raise InputError(f"{place}: this region was given above. Keep one model's and one seed's rows.")
        try:
            found[key] = float(row["surprisal"].replace(",", "."))
        except ValueError:
            raise InputError(f"{place}: the surprisal '{row['surprisal']}' is not a number.") from None
    bits = []
    for item, condition, region in suite.cells:
        labels = region.casefold(), suite.regions[region].casefold()
        keys = ((item.casefold(), condition.casefold(), label) for label in labels)
        value = next((found[key] for key in keys if key in found), None)
        if value is None and suite.sentences[item, condition][region]:
            raise InputError(
                f"{path} has no surprisal for region {region} of item {item} in the condition '{condition}' "
                f"of '{suite.name}'. Add its row."
            )
        bits.append(value or 0.0)
    return np.reshape(bits, suite.shape)
