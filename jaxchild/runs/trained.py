"""One seed's trained model: a view of an ensemble with one row, which takes text and gives NumPy arrays."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxchild.data.encoding import with_mark
from jaxchild.data.vocabulary import EOS, MAX_LENGTH, PAD, SOS, SPECIAL_WORDS, UNK, Vocabulary
from jaxchild.errors import InputError
from jaxchild.evaluation.cloze import Blank, BlankSearch, Judge
from jaxchild.evaluation.scoring import warn_of_unknown
from jaxchild.evaluation.spelling import tokens_for
from jaxchild.models.contract import Objective, SeesImages
from jaxchild.scoring.ensemble import Sentence, refuse_one_text
from jaxchild.scoring.loading import OneModel
from jaxchild.scoring.model_inputs import Ids, Image, Images, checked_images
from jaxchild.scoring.our_models import OurModels

# A sample is cut at this many units for each word that it may have, in case a word never ends.
_MOST_UNITS_A_WORD = 20


@dataclass(frozen=True, eq=False)
class SentenceScore:
    """The tokens that the model predicted, as it saw them, and each one's loss (surprisal) in nats."""

    tokens: tuple[str, ...]
    losses: Float[np.ndarray, " token"]

    @property
    def total(self) -> float:
        return float(self.losses.sum())


@dataclass(frozen=True)
class _ClozeSearch:
    ensemble: OurModels

    def verdicts(self, blanks: Sequence[Blank], words: tuple[str, ...], judge: Judge) -> list[Any]:
        return self.ensemble.verdicts(blanks, words, judge)[0]


@dataclass(eq=False, repr=False)
class TrainedModel:
    """A model that `Run.model` gives. A sentence is text, tokenised as the corpus was, or a list of tokens.

    `images`, which only a model that sees takes, are the features of one image for each sentence.
    A model of subwords or characters answers in words too. Only the methods that take ids work by unit.

    Attributes:
        network: the Flax module with its trained weights, or a baseline's counts.
        vocabulary: the words or units, in order of id.
        default_image: the mean training image, which a model that sees gets wherever it is given no other.
        tokenizer: how its corpus was tokenised, as `Run.tokenizer` says, or None if that is not known.

    Example:
        >>> model = jaxchild.load_run("runs/sarah").model(seed=0)
        >>> model.next_words("where is the", count=3)
    """

    network: Any
    vocabulary: Vocabulary
    default_image: Image | None = None
    tokenizer: Mapping[str, Any] | None = None

    @property
    def objective(self) -> Objective:
        """A string: causal, cbow, masked, transformation or contrastive."""
        return self.network.objective

    @property
    def embeddings(self) -> Float[np.ndarray, "word width"] | None:
        """The input embeddings, in the order of `vocabulary.words`, or None for a model that has none."""
        vectors = self._ensemble().embeddings()
        return None if vectors is None else vectors[0]

    def token_losses(self, ids: Ids, images: Images | None = None) -> Float[np.ndarray, "sentence time"]:
        """Return the loss in nats of each id that `Vocabulary.encode` gave, or 0 where none is predicted.

        Example:
            >>> model.token_losses(run.ids("test"), run.images("test")).sum(axis=1)
        """
        return self._ensemble(images).token_losses(ids, images)[0]

    def score(self, sentences: Sequence[Sentence], images: Images | None = None) -> list[SentenceScore]:
        """Return each sentence's predicted tokens and their losses. A warning names any unknown word.

        Example:
            >>> model.score(["where is the ball ?"])[0].total
        """
        scored = self._word_losses(self._encoded(sentences), images)
        return [
            SentenceScore(tuple(tokens[place] for place in places), losses[places])
            for tokens, places, losses in scored
        ]

    def score_table(
        self, sentences: Sequence[Sentence], images: Images | None = None
    ) -> list[dict[str, Any]]:
        """Score whole sentences, and return one row for each predicted token.

        A row has `sentence` (from 0), `position` (the first word's is 1), `word` as it was tokenised, `token`
        as the model saw it, `unknown`, and `loss` in nats.

        Example:
            >>> pandas.DataFrame(model.score_table(["where is the quokka ?"]))
        """
        scored = self._word_losses(self._encoded(sentences), images)
        written = [(SPECIAL_WORDS[SOS], *tokens, SPECIAL_WORDS[EOS]) for tokens in self._tokens(sentences)]
        return [
            {
                "sentence": row,
                "position": position,
                "word": written[row][position],
                "token": tokens[position],
                "unknown": tokens[position] == SPECIAL_WORDS[UNK],
                "loss": float(losses[position]),
            }
            for row, (tokens, places, losses) in enumerate(scored)
            for position in places
        ]

    def logits(self, ids: Ids, images: Images | None = None) -> Float[np.ndarray, "sentence time word"]:
        """Return the scores before the softmax for rows of ids, which need not end in EOS.

        Entry t predicts token t + 1, and is 0 at padding. CBOW and a masked model also see the later tokens.

        Example:
            >>> model.logits(model.vocabulary.encode([["where", "is", "the"]]))[0, 3].argmax()
        """
        return self._ensemble(images).logits(ids, images)[0]

    def hidden_states(
        self, sentences: Sequence[Sentence], images: Images | None = None, layer: int = -1
    ) -> list[Float[np.ndarray, "word width"]]:
        """Return, for each sentence, a layer's state at each of its words.

        `layer` is 0 for the input embeddings, 1 for the first layer, and -1 for the last, which the output
        layer reads. SOS and EOS have no row. A word of several units has the state at its last, so a causal
        model's row t is its state after it has read word t.

        Example:
            >>> model.hidden_states(["where is the ball ?"])[0].shape
            (5, 512)
        """
        lengths = self.vocabulary.ends_word(self._encoded(sentences)).sum(axis=1)
        states = self._ensemble(images).hidden_states(self._tokens(sentences), images, layer)[0]
        return np.split(states, lengths.cumsum())[:-1]

    def next_words(
        self, prefix: Sentence = "", count: int = 10, image: Image | None = None
    ) -> list[tuple[str, float]]:
        """Return the `count` likeliest tokens after `prefix`, with their probabilities, likeliest first.

        `<eos>` and `<unk>` may be among them. A model of subwords or characters ranks the words it heard.

        Example:
            >>> model.next_words("where is the", count=5)
        """
        _check_count("count", count)
        logits = self._next_logits(self._encoded([prefix])[:, :-1], image)[0]
        chances, words = np.exp(logits - np.logaddexp.reduce(logits)), self.vocabulary.whole_words.words
        if self.vocabulary.is_open:
            (start,), heard = self._tokens([prefix]), words[len(SPECIAL_WORDS) :]
            images = None if image is None else np.broadcast_to(image, (len(heard), len(image)))
            sentences, before_eos = [(*start, word) for word in heard], len(start) + 2
            losses = self._ensemble(images).word_losses(sentences, images, before_eos)
            chances = np.append(chances[: len(SPECIAL_WORDS)], np.exp(-losses[0, :, -1]))
        likeliest = [word for word in np.argsort(-chances, kind="stable") if word not in (PAD, SOS)]
        return [(words[word], float(chances[word])) for word in likeliest[:count]]

    def sample(
        self,
        count: int = 1,
        seed: int = 0,
        prefix: Sentence = "",
        max_tokens: int = MAX_LENGTH - 2,
        image: Image | None = None,
    ) -> list[list[str]]:
        """Draw sentences from the model, and return them as lists of tokens without SOS and EOS.

        Args:
            count: how many.
            seed: fixes the draws. Sentence i is the same whatever `count` is.
            prefix: the tokens that every sentence starts with.
            max_tokens: the length in words at which a sentence that has not ended is cut.
            image: for a model that sees, the features of the image to describe.

        Example:
            >>> [" ".join(tokens) for tokens in model.sample(20, seed=0)]
        """
        _check_count("count", count)
        _check_count("max_tokens", max_tokens)
        _check_count("seed", seed, least=0)
        ids = np.repeat(self._encoded([prefix])[:, :-1], count, axis=0)
        longest = max_tokens * (_MOST_UNITS_A_WORD if self.vocabulary.is_open else 1)
        longest = min(longest, self.network.max_length or longest)
        for draws in np.random.RandomState(seed).random_sample((count, longest)).T[ids.shape[1] - 1 :]:
            has_room = self.vocabulary.ends_word(ids).sum(axis=1) < max_tokens
            going = np.flatnonzero(~np.isin(ids[:, -1], (PAD, EOS)) & has_room)
            if not len(going):
                break
            logits = self._next_logits(ids[going], image)
            logits[:, (PAD, SOS)] = -np.inf
            totals = np.exp(logits - logits.max(axis=1, keepdims=True)).cumsum(axis=1)
            ids = np.pad(ids, ((0, 0), (0, 1)))
            ids[going, -1] = (totals <= draws[going, None] * totals[:, -1:]).sum(axis=1)
        return list(map(self.vocabulary.decode, ids.tolist()))

    def cloze_search(self, image: Image | None = None) -> BlankSearch:
        """Return what `score_clozes` and `top_fillers` take in place of a scorer. It is far faster."""
        ensemble = self._ensemble(image)
        ensemble.check_scores_sentences()
        if image is not None:
            ensemble.default_image = checked_images([image], 1, self.network.settings.feature_width)[0]
        return _ClozeSearch(ensemble)

    def transform(self, inputs: Sequence[Sentence], max_words: int | None = None) -> list[tuple[str, ...]]:
        """Return the answer to each input, whose last token is the cue.

        Each word is the likeliest at its step. An answer ends at the end mark, or after `max_words`: by
        default, three more than the longest input. A causal network goes on from the cue.

        Example:
            >>> model.transform(["my yak does giggle . quest"])
        """
        marked = with_mark(self._tokens(inputs), self.vocabulary)
        ids = self._encoded(marked)
        if (ids[:, 1] == EOS).any():
            raise InputError("An input is empty. Each needs at least its cue.")
        return self._ensemble().answers(marked, max_words or ids.shape[1] + 1)[0]

    def text_vectors(self, sentences: Sequence[Sentence]) -> Float[np.ndarray, "sentence width"]:
        """Return each utterance's unit vector, in the space that it shares with images.

        Example:
            >>> model.text_vectors(["look at the ball !"]) @ model.image_vectors(features).T
        """
        return self._ensemble().text_vectors(self._encoded(sentences))[0]

    def word_vectors(self, words: Sequence[str]) -> Float[np.ndarray, "word width"]:
        """Return each word's unit vector. As in a trial, it goes in alone, without SOS or EOS.

        Example:
            >>> model.word_vectors(["ball", "car"]).shape
            (2, 512)
        """
        if isinstance(words, str):
            raise InputError(f"Give a list of words, such as [{words!r}].")
        if unknown := [word for word in words if not (self.vocabulary.is_open or word in self.vocabulary)]:
            raise InputError(f"The vocabulary lacks {', '.join(map(repr, unknown[:10]))}. Leave those out.")
        return self._ensemble().word_vectors(words)[0]

    def image_vectors(self, images: Images) -> Float[np.ndarray, "image width"]:
        """Return each image's unit vector, given its features from the run's own image network.

        Example:
            >>> model.image_vectors(run.images("test")).shape
            (170, 512)
        """
        return self._ensemble().image_vectors(images)[0]

    def similarities(self, words: Sequence[str], images: Images) -> Float[np.ndarray, "word image"]:
        """Return the cosine of each word with each image.

        Example:
            >>> model.similarities(["ball", "car"], run.images("test")).argmax(axis=1)
        """
        return self.word_vectors(words) @ self.image_vectors(images).T

    def _word_losses(self, ids: Ids, images: Images | None) -> Iterator[tuple[list[str], range, np.ndarray]]:
        """Yield each row's words from SOS to EOS, the places of those that are predicted, and the losses."""
        self._ensemble().check_scores_sentences()
        losses = self.vocabulary.by_word(self.token_losses(ids, images), ids)
        skipped = self.objective.unpredicted
        for row, own in zip(ids.tolist(), losses, strict=True):
            tokens = [SPECIAL_WORDS[SOS], *self.vocabulary.decode(row), SPECIAL_WORDS[EOS]]
            yield tokens, range(SOS in skipped, len(tokens) - (EOS in skipped)), own

    def _next_logits(self, prefixes: Ids, image: Image | None) -> Float[np.ndarray, "sentence word"]:
        images = None if image is None else np.tile(image, (len(prefixes), 1))
        return self._ensemble(images).next_logits(prefixes, images)[0].astype(np.float64)

    def _tokens(self, sentences: Sequence[Sentence]) -> list[Sequence[str]]:
        refuse_one_text(sentences)
        found = tokens_for(self, (each for each in sentences if isinstance(each, str)))
        return [found[each] if isinstance(each, str) else each for each in sentences]

    def _encoded(self, sentences: Sequence[Sentence]) -> Ids:
        tokenised = self._tokens(sentences)
        warn_of_unknown(self.vocabulary, tokenised, stacklevel=4)
        return self.vocabulary.encode(tokenised)

    def _ensemble(self, images: Any = None) -> OurModels:
        """Made anew for each call, so that a user who changes `network` is scored with the change."""
        # An ensemble would ignore them.
        if images is not None and not self.network.is_a(SeesImages):
            raise InputError("This model sees no images. Leave them out, or use a captioning_lstm run.")
        model = OneModel(self.network.settings, lambda: self.network)
        return OurModels("", (), model, self.vocabulary, self.default_image)


def _check_count(name: str, value: int, least: int = 1) -> None:
    if not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")
