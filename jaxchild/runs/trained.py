"""One seed's trained model, as NumPy in and NumPy out."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxchild.data.vocabulary import EOS, PAD, SOS, Vocabulary
from jaxchild.errors import InputError
from jaxchild.models.ngram import NGram

Images = Float[np.ndarray, "sentence feature"]


@dataclass(frozen=True, eq=False)
class SentenceScore:
    """The tokens that the model predicted, as it saw them, and each one's loss (surprisal) in nats."""

    tokens: tuple[str, ...]
    losses: Float[np.ndarray, " token"]

    @property
    def total(self) -> float:
        return float(self.losses.sum())


class TrainedModel:
    """`network` is the Flax module with the best epoch's weights, or the n-gram's counts.

    A captioning model sees `default_image`, the mean training image, wherever it is given no other.
    """

    def __init__(
        self, network: Any, vocabulary: Vocabulary, default_image: Float[np.ndarray, " feature"] | None = None
    ) -> None:
        self.default_image = default_image
        self.network = network
        self.vocabulary = vocabulary

    @property
    def objective(self) -> str:
        """Either causal, cbow, masked or transformation. Only causal losses sum to a log-probability."""
        return "causal" if isinstance(self.network, NGram) else self.network.objective

    @property
    def embeddings(self) -> Float[np.ndarray, "word width"] | None:
        """The input embeddings, in the order of `vocabulary.words`. Not every model has them."""
        if isinstance(self.network, NGram) or self.objective == "transformation":
            return None
        return np.array(self.network.embedding[...])

    def token_losses(
        self, ids: Int[np.ndarray, "sentence time"], images: Images | None = None
    ) -> Float[np.ndarray, "sentence time"]:
        """The loss of each id that `Vocabulary.encode` gave, and 0 where the model predicts nothing."""
        ids = self._checked(ids)
        images = self._checked_images(images, len(ids))
        if isinstance(self.network, NGram):
            return self.network.token_losses(ids)
        import jax

        from jaxchild.models.scoring import token_losses

        longest = getattr(self.network.settings, "positions", None)
        if longest and ids[:, longest:].any():
            raise InputError(
                f"A sentence has more than the {longest - 2} tokens that this model can take. "
                "Shorten it, or train with a larger model.positions."
            )
        device = next(iter(jax.tree.leaves(self.network)[0].devices()))
        return token_losses(self.network, ids, device.platform == "cpu", images)

    def score(
        self, sentences: Sequence[str | Sequence[str]], images: Images | None = None
    ) -> list[SentenceScore]:
        """Score whole sentences, each a list of tokens or a string of tokens with spaces between."""
        if self.objective == "transformation":
            raise InputError("This model answers cues, and does not score sentences. Use `transform`.")
        ids = self._encoded(sentences)
        unpredicted = {"causal": (PAD, SOS), "cbow": (PAD,), "masked": (PAD, SOS, EOS)}[self.objective]
        return [
            SentenceScore(tuple(self.vocabulary.words[word] for word in row[kept]), losses[kept])
            for row, losses, kept in zip(
                ids, self.token_losses(ids, images), ~np.isin(ids, unpredicted), strict=True
            )
        ]

    def cloze_search(self, image: Float[np.ndarray, " feature"] | None = None) -> Any:
        """What `score_clozes` and `top_fillers` take in place of a scorer. It is far faster."""
        if self.objective == "transformation":
            raise InputError("This model answers cues, and fills no blanks. Use `transform`.")
        from jaxchild.models.cloze_search import searches_by_image

        seen = None if image is None else self._checked_images(np.asarray(image)[None], 1)
        return searches_by_image(self)(None if seen is None else seen[0])

    def transform(
        self, inputs: Sequence[str | Sequence[str]], max_words: int | None = None
    ) -> list[tuple[str, ...]]:
        """An SRN's answer to each input, whose last token is the cue.

        An answer ends at the end mark, or after `max_words`: by default, three more than the longest input.
        """
        if self.objective != "transformation":
            raise InputError("Only srn_reversal and srn_questions answer cues. Use `score`.")
        from jaxchild.models.srn_outputs import answers

        ids = self._encoded(inputs)[:, 1:]
        if (ids[:, 0] == EOS).any():
            raise InputError("An input is empty. Each needs at least its cue.")
        written = (
            answers(self.network, np.where(ids == EOS, PAD, ids), max_words or ids.shape[1] + 2)
            if len(ids)
            else []
        )
        return [tuple(self.vocabulary.words[word] for word in answer) for answer in written]

    def _encoded(self, sentences: Sequence[str | Sequence[str]]) -> Int[np.ndarray, "sentence time"]:
        if isinstance(sentences, str):
            raise InputError(f"Give a list of sentences, such as [{sentences!r}].")
        tokenised = [sentence.split() if isinstance(sentence, str) else sentence for sentence in sentences]
        unknown = sorted(
            {word for words in tokenised for word in words if word not in self.vocabulary} - {"<unk>"}
        )
        if unknown:
            warnings.warn(
                f"Scored as <unk>: {', '.join(map(repr, unknown[:10]))}{', ...' * (len(unknown) > 10)}. "
                "For raw text, tokenise with data_pipelines.tokenizer_for(run.corpus.tokenizer).",
                stacklevel=3,
            )
        return self.vocabulary.encode(tokenised)

    def _checked_images(self, images: Images | None, sentences: int) -> Images | None:
        width = getattr(getattr(self.network, "settings", None), "feature_width", None)
        if width is None:
            if images is not None:
                raise InputError("This model sees no images. Leave them out, or use a captioning_lstm run.")
            return None
        if images is None and self.default_image is not None:
            return np.broadcast_to(self.default_image, (sentences, width))
        images = np.asarray(images, np.float32)
        if images.shape != (sentences, width) or not np.isfinite(images).all():
            raise InputError(
                f"Expected finite image features of shape {[sentences, width]}, not {list(images.shape)}."
            )
        return images

    def _checked(self, ids: np.ndarray) -> np.ndarray:
        # JAX clamps an index that is out of range, which would score some other word without a sign.
        ids = np.asarray(ids)
        if ids.ndim != 2 or ids.shape[1] < 2 or not np.issubdtype(ids.dtype, np.integer):
            raise InputError(
                f"Expected integer ids of shape [sentence, time], not {ids.dtype} {list(ids.shape)}."
            )
        if ids.size and not 0 <= ids.min() <= ids.max() < len(self.vocabulary):
            raise InputError(
                f"Ids must be from 0 to {len(self.vocabulary) - 1}. Use this model's vocabulary."
            )
        if (ids[:, 0] != SOS).any() or ((ids[:, :-1] == PAD) & (ids[:, 1:] != PAD)).any():
            raise InputError(
                "Each row must start with <sos> and have padding only at its end, as encode gives."
            )
        return ids
