"""Minimal pairs: which pairs a vocabulary covers, and how often the grammatical sentence wins."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxchild.errors import InputError, unknown_name
from jaxchild.evaluation.intervals import mean_of_shares
from jaxchild.evaluation.scoring import Scorer, Sentence, score_sentences
from jaxchild.evaluation.suites import Suite

Ties = Literal["half", "wrong"]
# Equal products of different probabilities can differ in their logarithms' last bits.
TIE_TOLERANCE = 1e-9


class Coverage(NamedTuple):
    """A row of the paper's Table 6."""

    phenomenon: str
    paradigm: str
    pairs: int
    kept: int


class KeptPair(NamedTuple):
    """`number` is the pair's place in its paradigm, from 1, counting the pairs that were dropped."""

    phenomenon: str
    paradigm: str
    number: int
    grammatical: Sentence
    ungrammatical: Sentence


@dataclass(frozen=True)
class PairSelection:
    """The pairs that can be scored. `unknown_words` counts the pairs that each missing word occurs in."""

    name: str
    pairs: tuple[KeptPair, ...] = field(repr=False)
    coverage: tuple[Coverage, ...] = field(repr=False)
    known_words: frozenset[str] = field(repr=False)
    unknown_words: Counter[str] = field(repr=False)


class Accuracy(NamedTuple):
    """The unweighted mean over `paradigms`, and its 95% interval. All three are None without pairs."""

    paradigms: int
    pairs: int
    right: int
    ties: int
    accuracy: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class PairResults:
    """`losses` and `outcomes` follow `PairSelection.pairs`. An outcome is 1 if right, 0 if tied, else -1."""

    total: Accuracy
    phenomena: Mapping[str, Accuracy] = field(repr=False)
    paradigms: Mapping[tuple[str, str], Accuracy] = field(repr=False)
    losses: Float[np.ndarray, "pair 2"] = field(repr=False)
    outcomes: Int[np.ndarray, " pair"] = field(repr=False)


def select_pairs(
    suite: Suite,
    vocabulary: Container[str] | None = None,
    tokenize: Callable[[str], Sequence[str]] = str.split,
) -> PairSelection:
    """Tokenise a suite, and keep the pairs that a vocabulary covers.

    Args:
        suite: from `read_suite`.
        vocabulary: the words that the model knows. With None, every pair is kept.
        tokenize: a function from a sentence to its tokens. The default splits at spaces.

    Returns:
        The kept `pairs`, each paradigm's `coverage`, and the suite's known and unknown words.

    Example:
        >>> suite = Suite.from_paradigms("mine", {"case": [("she ran", "her ran"), ("he ran", "him ran")]})
        >>> selection = select_pairs(suite, {"she", "her", "he", "ran"})
        >>> len(selection.pairs), dict(selection.unknown_words)
        (1, {'him': 1})
    """
    tokens_of = cache(lambda text: tuple(tokenize(text)))
    is_known = cache(lambda word: vocabulary is None or word in vocabulary)
    sizes: Counter[tuple[str, str]] = Counter()
    seen: set[str] = set()
    unknown: Counter[str] = Counter()
    kept = []
    for phenomenon, paradigm, good_text, bad_text in suite.pairs:
        sizes[phenomenon, paradigm] += 1
        good, bad = tokens_of(good_text), tokens_of(bad_text)
        words = dict.fromkeys(good + bad)
        seen.update(words)
        missing = [word for word in words if not is_known(word)]
        unknown.update(missing)
        if good and bad and not missing:
            kept.append(KeptPair(phenomenon, paradigm, sizes[phenomenon, paradigm], good, bad))
    if not kept:
        commonest = ", ".join(f"'{word}'" for word, _ in unknown.most_common(8))
        raise InputError(
            f"None of the {len(suite.pairs):,} pairs of '{suite.name}' lies inside the vocabulary, "
            f"so there is no accuracy. The commonest missing words: {commonest or 'none'}. "
            "Write pairs in the corpus's words, or train on more speech."
        )
    counts = Counter((pair.phenomenon, pair.paradigm) for pair in kept)
    phenomena = {name: place for place, name in enumerate(dict.fromkeys(name for name, _ in sizes))}
    coverage = tuple(
        Coverage(*key, sizes[key], counts[key]) for key in sorted(sizes, key=lambda key: phenomena[key[0]])
    )
    return PairSelection(suite.name, tuple(kept), coverage, frozenset(seen - unknown.keys()), unknown)


def score_pairs(selection: PairSelection, score: Scorer, ties: Ties = "half") -> PairResults:
    """Find how often the grammatical sentence of a pair has the lower loss.

    Args:
        selection: from `select_pairs`.
        score: a function from sentences, as tuples of tokens, to each one's summed loss.
        ties: whether a tie counts as "half" right or, as in the paper, as "wrong".

    Returns:
        The accuracy in `total`, by phenomenon and by paradigm, and each pair's losses and outcome.

    Example:
        >>> selection = select_pairs(Suite.from_paradigms("mine", {"order": [("go", "go go")]}))
        >>> score_pairs(selection, lambda sentences: [len(each) for each in sentences]).total.accuracy
        1.0
    """
    losses = score_sentences(score, pair_sentences(selection))
    return judge_pairs(selection, losses, ties)


def pair_sentences(selection: PairSelection) -> list[Sentence]:
    return [sentence for pair in selection.pairs for sentence in (pair.grammatical, pair.ungrammatical)]


def judge_pairs(selection: PairSelection, losses: Float[np.ndarray, " sentence"], ties: Ties) -> PairResults:
    """The results, given the losses of `pair_sentences`."""
    if ties not in ("half", "wrong"):
        raise unknown_name("rule for ties", ties, ("half", "wrong"))
    losses = losses.reshape(-1, 2)
    outcomes = outcomes_of(losses)
    tallies: dict[tuple[str, str], Counter[int]] = {row[:2]: Counter() for row in selection.coverage}
    for pair, outcome in zip(selection.pairs, outcomes.tolist(), strict=True):
        tallies[pair.phenomenon, pair.paradigm][outcome] += 1
    by_phenomenon = defaultdict(list)
    for (phenomenon, _), tally in tallies.items():
        by_phenomenon[phenomenon].append(tally)
    return PairResults(
        _accuracy(list(tallies.values()), ties),
        {name: _accuracy(group, ties) for name, group in by_phenomenon.items()},
        {key: _accuracy([tally], ties) for key, tally in tallies.items()},
        losses,
        outcomes,
    )


def outcomes_of(losses: Float[np.ndarray, "*pair 2"]) -> Int[np.ndarray, "*pair"]:
    """1 where the first, grammatical sentence has the lower loss, 0 for a tie, and -1 otherwise."""
    margins = losses[..., 1] - losses[..., 0]
    return np.where(np.abs(margins) <= TIE_TOLERANCE, 0, np.sign(margins)).astype(int)


def _accuracy(tallies: Sequence[Counter[int]], ties: Ties) -> Accuracy:
    tallies = [tally for tally in tallies if tally]
    if not tallies:
        return Accuracy(0, 0, 0, 0, None, None, None)
    sizes = [tally.total() for tally in tallies]
    credit = [tally[1] + (tally[0] / 2 if ties == "half" else 0) for tally in tallies]
    right, tied = (sum(tally[outcome] for tally in tallies) for outcome in (1, 0))
    return Accuracy(len(tallies), sum(sizes), right, tied, *mean_of_shares(credit, sizes))
