"""Minimal pairs: which pairs a vocabulary covers, and how often the grammatical sentence wins."""

import warnings
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress, filterfalse
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxchild.errors import InputError, unknown_name
from jaxchild.evaluation.scoring import SCORED_AS_UNKNOWN, ModelScorer, Scorer, Sentence, score_sentences
from jaxchild.evaluation.spelling import tokens_in
from jaxchild.evaluation.statistics import mean_of_shares
from jaxchild.evaluation.suites import Suite

Ties = Literal["half", "wrong"]
# Losses this close are a tie: equal probabilities can give sums that differ by rounding.
TIE_TOLERANCE = 1e-9


class Coverage(NamedTuple):
    """How many of a paradigm's pairs were kept, as in the paper's Table 6."""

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
    """The pairs that can be scored. `unknown_words` counts the pairs that each missing word occurs in.

    `repeated` pairs were left out for having the tokens of an earlier pair of their paradigm, and `alike`
    ones for having the same tokens in both sentences. `places` has each kept pair's index in `suite.pairs`.
    """

    name: str
    pairs: tuple[KeptPair, ...] = field(repr=False)
    coverage: tuple[Coverage, ...] = field(repr=False)
    places: tuple[int, ...] = field(repr=False)
    known_words: frozenset[str] = field(default=frozenset(), repr=False)
    unknown_words: Counter[str] = field(default_factory=Counter, repr=False)
    repeated: int = 0
    alike: int = 0

    def only(self, keep: Sequence[bool]) -> "PairSelection":
        """Return the pairs for which `keep` is true, which may be none, with their coverage recounted."""
        pairs = tuple(pair for pair, is_kept in zip(self.pairs, keep, strict=True) if is_kept)
        counts = Counter(pair[:2] for pair in pairs)
        coverage = tuple(row._replace(kept=counts[row[:2]]) for row in self.coverage)
        return replace(self, pairs=pairs, coverage=coverage, places=tuple(compress(self.places, keep)))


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
    """`losses` and `outcomes` follow `pairs`. An outcome is 1 if right, 0 if wrong, and 0.5 or 0 if tied."""

    total: Accuracy
    phenomena: Mapping[str, Accuracy] = field(repr=False)
    paradigms: Mapping[tuple[str, str], Accuracy] = field(repr=False)
    losses: Float[np.ndarray, "pair 2"] = field(repr=False)
    outcomes: Float[np.ndarray, " pair"] = field(repr=False)
    pairs: tuple[KeptPair, ...] = field(default=(), repr=False)


def select_pairs(
    suite: Suite,
    vocabulary: Container[str] | None = None,
    tokenize: Callable[[str], Sequence[str]] = str.split,
    *,
    among: Iterable[int] | None = None,
) -> PairSelection:
    """Tokenise a suite, and keep the pairs that a vocabulary covers.

    A pair that is repeated in its paradigm is kept once. One with the same tokens on both sides is left out.

    Args:
        suite: from `read_suite`.
        vocabulary: the words that the model knows. With None, no word is unknown. One of subwords or
            characters keeps every pair, even a certain tie. Its `whole_words` keep those of heard words.
        tokenize: a function from a sentence to its tokens. The default splits at spaces, and takes
            capitals and punctuation off any word that the vocabulary lacks.
        among: consider only the pairs at these indices of `suite.pairs`. The pairs' numbers and the
            coverage's totals stay those of the whole suite.

    Returns:
        The kept `pairs`, each paradigm's `coverage`, and the suite's known and unknown words.

    Example:
        >>> suite = Suite.from_paradigms("mine", {"case": [("she ran", "her ran"), ("he ran", "him ran")]})
        >>> selection = select_pairs(suite, {"she", "her", "he", "ran"})
        >>> len(selection.pairs), dict(selection.unknown_words)
        (1, {'him': 1})
    """
    places = range(len(suite.pairs)) if among is None else sorted(set(map(int, among)))
    if places and (places[0] < 0 or places[-1] >= len(suite.pairs)):
        raise InputError(f"`among` takes indices of the suite's pairs, from 0 to {len(suite.pairs) - 1}.")
    tokens = tokens_in(vocabulary, (text for place in places for text in suite.pairs[place][2:]), tokenize)
    sizes: Counter[tuple[str, str]] = Counter()
    pairs, wanted = [], set(places)
    for place, (phenomenon, paradigm, good, bad) in enumerate(suite.pairs):
        sizes[key := (phenomenon, paradigm)] += 1
        if place in wanted:
            pairs.append(KeptPair(*key, sizes[key], tokens[good], tokens[bad]))
    phenomena = {name: place for place, name in enumerate(dict.fromkeys(name for name, _ in sizes))}
    coverage = [Coverage(*key, sizes[key], 0) for key in sorted(sizes, key=lambda key: phenomena[key[0]])]
    return _scorable(PairSelection(suite.name, tuple(pairs), tuple(coverage), tuple(places)), vocabulary)


def _scorable(given: PairSelection, vocabulary: Container[str] | None) -> PairSelection:
    """Keep the pairs that can be scored, and count the others."""
    words = set(chain.from_iterable(_sentences(given.pairs)))
    known = frozenset(word for word in words if vocabulary is None or word in vocabulary)
    keep, seen, missing = [False] * len(given.pairs), set(), list[str]()
    repeated = alike = 0
    is_open = getattr(vocabulary, "is_open", False)
    for index, (phenomenon, paradigm, _, good, bad) in enumerate(given.pairs):
        if not (is_known := known.issuperset(good + bad)):
            missing += filterfalse(known.__contains__, dict.fromkeys(good + bad))
        alike += good == bad and (is_known or is_open)
        if not is_open and (not is_known or good == bad):
            continue
        if (phenomenon, paradigm, good, bad) in seen:
            repeated += 1
        elif good and bad:
            seen.add((phenomenon, paradigm, good, bad))
            keep[index] = True
    found = replace(given, known_words=known, unknown_words=Counter(missing), repeated=repeated, alike=alike)
    if not seen:
        problem = "can be scored" if alike else "lies inside the vocabulary"
        raise InputError(
            f"None of the {len(keep):,} pairs of '{given.name}' {problem}, so there is no accuracy. "
            f"{_why_left_out(found)} Write pairs in the corpus's words, or train on more speech."
        )
    return found.only(keep)


def _why_left_out(selection: PairSelection) -> str:
    commonest = ", ".join(f"'{word}'" for word, _ in selection.unknown_words.most_common(8))
    reasons = [
        f"The commonest missing words: {commonest}." if commonest else "",
        f"In {selection.alike:,}, both sentences have the same tokens." if selection.alike else "",
        f"{selection.repeated:,} repeat an earlier pair." if selection.repeated else "",
    ]
    return " ".join(filter(None, reasons))


def score_pairs(selection: PairSelection, score: Scorer, ties: Ties = "half") -> PairResults:
    """Find how often the grammatical sentence of a pair has the lower loss.

    Args:
        selection: from `select_pairs`.
        score: a function from sentences, as tuples of tokens, to each one's summed loss. With a
            `sentence_scorer`, sentences are tokenised as its model's corpus was, and pairs with a word that
            the model lacks are left out.
        ties: whether a tie counts as "half" right or, as in the paper, as "wrong".

    Returns:
        The accuracy in `total`, by phenomenon and by paradigm, and for the `pairs` that were scored,
        their `losses` and their `outcomes` as credits from 0 to 1.

    Example:
        >>> selection = select_pairs(Suite.from_paradigms("mine", {"order": [("go", "go go")]}))
        >>> score_pairs(selection, lambda sentences: [len(each) for each in sentences]).total.accuracy
        1.0
    """
    if ties not in ("half", "wrong"):
        raise unknown_name("rule for ties", ties, ("half", "wrong"))
    if isinstance(score, ModelScorer):
        selection = _for_model(selection, score)
    # The user's function may wrap one of our models. Only its warning then shows that it lacks some words.
    with warnings.catch_warnings():
        warnings.filterwarnings("error", SCORED_AS_UNKNOWN)
        try:
            losses = score_sentences(score, _sentences(selection.pairs)).reshape(-1, 2)
        except UserWarning as warning:
            if not str(warning).startswith(SCORED_AS_UNKNOWN):
                raise
            raise InputError(
                f"{warning} Pairs with those words test nothing. Leave them out with "
                "select_pairs(suite, run.vocabulary, data_pipelines.tokenizer_for(run.tokenizer))."
            ) from None
    outcomes, credits = outcomes_of(losses), credits_of(losses, ties)
    members: dict[tuple[str, str], list[int]] = {row[:2]: [] for row in selection.coverage}
    for index, pair in enumerate(selection.pairs):
        members[pair[:2]].append(index)

    def accuracy(paradigms: Iterable[tuple[str, str]]) -> Accuracy:
        groups = [members[key] for key in paradigms if members[key]]
        if not (scored := list(chain(*groups))):
            return Accuracy(0, 0, 0, 0, None, None, None)
        # A pair that is in several paradigms must not narrow the interval several times.
        share = len({selection.pairs[index][3:] for index in scored}) / len(scored)
        sums, sizes = share * np.array([(credits[group].sum(), len(group)) for group in groups]).T
        right, tied = (int((outcomes[scored] == outcome).sum()) for outcome in (1, 0))
        return Accuracy(len(groups), len(scored), right, tied, *mean_of_shares(sums, sizes))

    names = dict.fromkeys(phenomenon for phenomenon, _ in members)
    phenomena = {name: accuracy(key for key in members if key[0] == name) for name in names}
    paradigms = {key: accuracy([key]) for key in members}
    return PairResults(accuracy(members), phenomena, paradigms, losses, credits, selection.pairs)


def _for_model(selection: PairSelection, score: ModelScorer) -> PairSelection:
    """Put the pairs into the model's own tokens, and warn of any that it cannot score."""
    tokens = iter(score.respelled(_sentences(selection.pairs)))
    pairs = tuple(KeptPair(*pair[:3], next(tokens), next(tokens)) for pair in selection.pairs)
    kept = _scorable(replace(selection, pairs=pairs), score.model.vocabulary)
    if len(kept.pairs) < len(pairs):
        scored = f"{len(kept.pairs):,} of the {len(pairs):,} pairs of '{kept.name}' are scored"
        warnings.warn(f"{scored}, and the results' `pairs` lists them. {_why_left_out(kept)}", stacklevel=3)
    return kept


def _sentences(pairs: Iterable[KeptPair]) -> list[Sentence]:
    """Each pair's grammatical sentence, followed by its ungrammatical one."""
    return [sentence for pair in pairs for sentence in (pair.grammatical, pair.ungrammatical)]


def credits_of(losses: Float[np.ndarray, "*pair 2"], ties: Ties) -> Float[np.ndarray, "*pair"]:
    """Each pair's credit, from 0 to 1."""
    outcomes = outcomes_of(losses)
    return np.where(outcomes == 0, 0.5 if ties == "half" else 0.0, outcomes > 0)


def outcomes_of(losses: Float[np.ndarray, "*pair 2"]) -> Int[np.ndarray, "*pair"]:
    """1 where the first, grammatical sentence has the lower loss, 0 for a tie, and -1 otherwise."""
    margins = losses[..., 1] - losses[..., 0]
    return np.where(np.abs(margins) <= TIE_TOLERANCE, 0, np.sign(margins)).astype(int)
