"""Perplexity, loss by word and by word class, and differences between two models' losses."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxchild.data.corpus import WORD_CLASSES, Corpus, Utterance
from jaxchild.data.vocabulary import EOS, PAD, SOS, Vocabulary
from jaxchild.errors import InputError
from jaxchild.evaluation.scoring import Ids, TokenLosses
from jaxchild.evaluation.word_classes import commonest_class, is_tagged

UNTAGGED = "untagged"
_NOT_WORDS = (PAD, SOS, EOS)


class WordLoss(NamedTuple):
    """A word's mean loss in nats. Its class is its commonest tag in the scored utterances."""

    word: str
    word_class: str
    occurrences: int
    loss: float


class ClassLoss(NamedTuple):
    """The mean loss in nats of the tokens that carry one tag."""

    word_class: str
    tokens: int
    loss: float


class LossDifference(NamedTuple):
    """A row of the paper's Table 7. `t` and `p` are None where the types' differences do not vary."""

    word_class: str
    types: int
    difference: float
    t: float | None
    p: float | None


def perplexity(token_losses: TokenLosses, ids: Ids) -> float:
    """Return exp(mean loss) over the words of some sentences. SOS, EOS and padding do not count.

    `ids` come from `Vocabulary.encode`, and `token_losses` has each one's loss in nats. Ids of subwords or
    characters give a perplexity per unit. For one per word, give `word_losses` and `Run.word_ids`.

    Example:
        >>> round(perplexity(np.log([[1, 2, 8, 5]]), np.array([[SOS, 4, 5, EOS]])), 6)
        4.0
    """
    return float(np.exp(_word_losses(token_losses, np.asarray(ids)).mean()))


def loss_by_word(
    token_losses: TokenLosses, utterances: Sequence[Utterance], vocabulary: Vocabulary
) -> list[WordLoss]:
    """Return a `WordLoss` for each word, commonest first. Unknown words count together, as `<unk>`.

    Args:
        token_losses: row i has the losses of utterance i, starting at SOS.
        utterances: those that were scored, with their tags if they have any.
        vocabulary: the model's.

    Example:
        loss_by_word(model.token_losses(run.ids("val")), run.corpus.split("val"), run.vocabulary)
    """
    losses: dict[str, list[float]] = defaultdict(list)
    tags: dict[str, Counter[str]] = defaultdict(Counter)
    for word, tag, loss in _scored_tokens(token_losses, utterances, vocabulary):
        losses[word].append(loss)
        if tag != UNTAGGED:
            tags[word][tag] += 1
    return [
        WordLoss(word, commonest_class(tags[word]) or UNTAGGED, len(values), float(np.mean(values)))
        for word, values in sorted(losses.items(), key=lambda entry: (-len(entry[1]), entry[0]))
    ]


def loss_by_class(
    token_losses: TokenLosses, utterances: Sequence[Utterance], vocabulary: Vocabulary
) -> list[ClassLoss]:
    """Return a `ClassLoss` for each word class that occurs. The arguments are those of `loss_by_word`.

    Example:
        loss_by_class(model.token_losses(run.ids("val")), run.corpus.split("val"), run.vocabulary)
    """
    losses: dict[str, list[float]] = defaultdict(list)
    for _, tag, loss in _scored_tokens(token_losses, utterances, vocabulary):
        losses[tag].append(loss)
    present = [name for name in (*WORD_CLASSES, UNTAGGED) if name in losses]
    return [ClassLoss(name, len(losses[name]), float(np.mean(losses[name]))) for name in present]


def type_differences(model: Sequence[WordLoss], reference: Sequence[WordLoss]) -> list[WordLoss]:
    """`model` minus `reference`, for each word that both score and that occurs at least twice."""
    others = {entry.word: entry for entry in reference}
    # <unk> stands for different words in different vocabularies, so it is compared only if they are the same.
    same_words = others.keys() == {entry.word for entry in model}
    shared = [entry for entry in model if entry.word in others and (same_words or entry.word != "<unk>")]
    for entry in shared:
        if entry.occurrences != others[entry.word].occurrences:
            raise InputError(
                f"'{entry.word}' occurs {entry.occurrences} times for one model and "
                f"{others[entry.word].occurrences} for the other. Score both on the same utterances."
            )
    repeated = (entry for entry in shared if entry.occurrences >= 2)
    return [entry._replace(loss=entry.loss - others[entry.word].loss) for entry in repeated]


def loss_differences(model: Sequence[WordLoss], reference: Sequence[WordLoss]) -> list[LossDifference]:
    """Return the paper's Table 7: a row for all words that occur twice or more, and one for each class.

    `model` and `reference` are results of `loss_by_word`, on the same utterances. Below zero, `model`
    predicts better. The paper's t-test is over word types only; `compare_scores` also covers seeds.

    Example:
        >>> ours = [WordLoss("dog", "noun", 2, 3.0), WordLoss("cat", "noun", 5, 4.0)]
        >>> theirs = [WordLoss("dog", "noun", 2, 4.0), WordLoss("cat", "noun", 5, 6.0)]
        >>> loss_differences(ours, theirs)[0][:4]
        ('all', 2, -1.5, -3.0)
    """
    from scipy.stats import ttest_1samp

    if not (differences := type_differences(model, reference)):
        raise InputError("No word occurs twice for both models, so there is nothing to compare.")
    rows = []
    for name in ("all", *WORD_CLASSES):
        values = np.array([entry.loss for entry in differences if name in ("all", entry.word_class)])
        if len(values):
            t, p = map(float, ttest_1samp(values, 0.0)) if np.ptp(values) > 1e-9 else (None, None)
            rows.append(LossDifference(name, len(values), float(values.mean()), t, p))
    return rows


def check_comparable(
    corpus: Corpus, vocabulary: Vocabulary, other_corpus: Corpus, other_vocabulary: Vocabulary
) -> list[str]:
    """Warn of each reason why two models' perplexities cannot be compared, and return them as sentences.

    `corpus` and `vocabulary` are one model's, and `other_corpus` and `other_vocabulary` the other's.

    Example:
        assert not check_comparable(lstm.corpus, lstm.vocabulary, gru.corpus, gru.vocabulary)
    """
    reasons = []
    if vocabulary.is_open != other_vocabulary.is_open:
        reasons.append(
            f"The units differ ({vocabulary.units} and {other_vocabulary.units}), so the perplexities are "
            "not comparable: whole words get every rare word cheaply, as <unk>. Compare bits per word."
        )
    elif set(vocabulary.words) != set(other_vocabulary.words) and not vocabulary.is_open:
        reasons.append(
            f"The vocabularies differ ({len(vocabulary):,} and {len(other_vocabulary):,} words), so the "
            "perplexities are not comparable: fewer words, and more <unk>, are easier to predict."
        )
    held_out = ("val", "test")
    if any(sorted(corpus.sentences(name)) != sorted(other_corpus.sentences(name)) for name in held_out):
        reasons.append("The validation or test splits differ, so the perplexities are not comparable.")
    for reason in reasons:
        warnings.warn(reason, stacklevel=2)
    return reasons


def _word_losses(token_losses: TokenLosses, ids: Ids) -> Float[np.ndarray, " token"]:
    """The losses of the words alone, row after row."""
    losses = np.asarray(token_losses, np.float64)
    if losses.shape != ids.shape:
        raise InputError(f"The losses have shape {losses.shape}, and the ids {ids.shape}. Give one per id.")
    if not len(losses := losses[~np.isin(ids, _NOT_WORDS)]):
        raise InputError("There is no word to score: the split is empty.")
    if not np.isfinite(losses).all() or losses.min() < -1e-4:
        raise InputError("Some losses are negative or not finite. A loss is minus the log of a probability.")
    return losses


def _scored_tokens(
    token_losses: TokenLosses, utterances: Sequence[Utterance], vocabulary: Vocabulary
) -> Iterator[tuple[str, str, float]]:
    """Each token as the vocabulary has it, with its tag and its loss."""
    if vocabulary.is_open:
        raise InputError(f"For {vocabulary.units}, give `word_losses` and `vocabulary.whole_words` instead.")
    ids = vocabulary.encode([utterance.tokens for utterance in utterances], np.shape(token_losses)[-1])
    losses, has_classes = _word_losses(token_losses, ids), is_tagged(utterances)
    for row, column, loss in zip(*np.nonzero(~np.isin(ids, _NOT_WORDS)), losses, strict=True):
        tags = utterances[row].tags if has_classes else None
        yield vocabulary.words[ids[row, column]], tags[column - 1] if tags else UNTAGGED, loss
