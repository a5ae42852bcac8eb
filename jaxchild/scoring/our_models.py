"""Scoring a run's seeds, or an n-gram of its corpus. Importing it needs no JAX."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, wraps
from itertools import chain, pairwise, takewhile
from typing import Any, Self, TypeVar, cast

import numpy as np
from jaxtyping import Bool, Float, Int
from rich.console import Console
from rich.text import Text

from jaxchild.data.tokenizer import tokenizer_for
from jaxchild.data.vocabulary import EOS, PAD, Vocabulary
from jaxchild.errors import InputError
from jaxchild.evaluation.cloze import Blank, Cloze, ClozeSet, Judge, blanks_of, cloze_judge, ranking_judge
from jaxchild.evaluation.scoring import checked_losses, summed_losses
from jaxchild.evaluation.spelling import tokens_in
from jaxchild.models.contract import CausalModel, LanguageModel, Matcher, Model, SeesImages, Transducer
from jaxchild.models.ngram import CountedModel
from jaxchild.scoring.blanks import search_blanks
from jaxchild.scoring.cache import ScoreCache, digest
from jaxchild.scoring.ensemble import Ensemble, RegionLosses, Sentence, progress_bar, refuse_one_text
from jaxchild.scoring.loading import OneModel, SeedNetworks
from jaxchild.scoring.model_inputs import Ids, Image, Images, checked_ids, checked_images, cut_up

Tokens = tuple[str, ...]
_LIKELIEST_FILLERS = 5
_STATES_AT_ONCE = 512  # sentences
_Method = TypeVar("_Method", bound=Callable[..., np.ndarray])


def by_groups(method: _Method) -> _Method:
    """Call a method of `OurModels` once for each group of loaded seeds, which it finds in `_group`.

    Rows that the cache has are not computed. The others are stored as soon as their group is done.
    """

    @wraps(method)
    def all_rows(self: "OurModels", *arguments: Any, **named: Any) -> np.ndarray:
        if self._group is not None:  # called by another such method
            return method(self, *arguments, **named)
        # A user may give their model another `hidden_states`, and its run still counts as the same.
        if self.cache is None or method.__name__ == "hidden_states":
            return np.concatenate([method(part, *arguments, **named) for part in self._loaded(self.rows)])
        request = digest(method.__name__, arguments, named)
        found: dict[int | None, Any] = {row: self.cache.load(row, request) for row in self.rows}
        if lacking := [row for row in self.rows if found[row] is None]:
            with Console(stderr=True).status(self._status(lacking[0])) as status:
                for part in self._loaded(lacking):
                    status.update(self._status(part.rows[0]))
                    for row, scores in zip(part.rows, method(part, *arguments, **named), strict=True):
                        self.cache.store(row, request, scores)
                        found[row] = scores
        return np.stack(list(found.values()))

    return cast(_Method, all_rows)


@dataclass(eq=False, repr=False)
class OurModels(Ensemble):
    """A run's seeds, or an n-gram of its corpus. `Run.ensemble` and `Run.baselines` make them.

    Wherever a method takes `images`, a model that sees nothing ignores them, and one that sees gets
    `default_image` if there are none. The methods import JAX only when they score a network.

    Attributes:
        models: loads the models.
        default_image: the mean training image.
        tokenizer: gives the description of the corpus's tokenizer, for `tokenizer_for`.
        on_task: whether it was trained on inputs and targets.
        cache: where each seed's answers are stored, if anywhere.
    """

    name: str
    seeds: tuple[int, ...] = field()  # so that it does not inherit a default
    models: OneModel | SeedNetworks
    vocabulary: Vocabulary
    default_image: Image | None = None
    tokenizer: Callable[[], Mapping[str, Any]] = dict
    on_task: bool = False
    faults: Mapping[int, str] = field(default_factory=dict)
    step: int | None = None
    cache: ScoreCache | None = None
    # Parts and views share these with the whole ensemble.
    _all_rows: tuple[int | None, ...] = ()
    _tokens: dict[str, Tokens] = field(default_factory=dict)
    _group: Any = None

    def __post_init__(self) -> None:
        self.objective = self.models.settings.architecture.objective
        self._all_rows = self._all_rows or self.rows

    def is_a(self, kind: type[Model]) -> bool:
        return self.models.settings.architecture.is_a(kind, self.on_task)

    def parts(self) -> Iterator[Self]:
        if isinstance(self.models, OneModel):
            yield self
            return
        left, cache = self.seeds, self.cache
        if cache and cache.has_any(left[0]):
            # Finding how many seeds fit would start the devices, which stored scores do not need. So one
            # seed goes first, to show what will be asked. The seeds that have all of that stored follow.
            cache.requests.clear()
            yield replace(self, seeds=left[:1], models=self.models.apart())
            if stored := tuple(takewhile(lambda seed: cache.has(seed, cache.requests), left[1:])):
                yield replace(self, seeds=stored, models=self.models.apart())
            left = left[1 + len(stored) :]
        for seeds, models in self.models.split(left):
            yield replace(self, seeds=seeds, models=models)

    def each(self) -> Iterator[Self]:
        """Yield a view of each row, so that a caller can hold one seed's large answer at a time."""
        return (replace(self, seeds=() if row is None else (row,)) for row in self.rows)

    def tokens(self, texts: Iterable[str]) -> dict[str, Tokens]:
        """Return each text's tokens, as the corpus would spell them."""
        distinct = dict.fromkeys(texts)
        if new := [text for text in distinct if text not in self._tokens]:
            self._tokens |= tokens_in(self.vocabulary, new, tokenizer_for(self.tokenizer()))
        return {text: self._tokens[text] for text in distinct}

    @property
    def depth(self) -> int:
        """The number of layers."""
        if self.is_a(CountedModel):
            raise InputError("An n-gram has no hidden states. Use a run of a network, such as lstm.")
        return self._outline.depth

    def fits(self, sentences: Sequence[Sentence]) -> Bool[np.ndarray, " sentence"]:
        """Return whether each sentence is short enough. The other methods refuse one that is not."""
        if self.is_a(CountedModel) or not (most := self._outline.max_length):
            return np.ones(len(sentences), bool)
        return np.array([len(self.vocabulary.ids(each)) + 2 for each in self._tokenised(sentences)]) <= most

    def sentence_losses(self, sentences: Sequence[Sentence]) -> Float[np.ndarray, "row sentence"]:
        self.check_scores_sentences()
        return self._summed_losses(self._tokenised(sentences))

    def word_losses(
        self, sentences: Sequence[Sentence], images: Images | None = None, max_length: int | None = None
    ) -> Float[np.ndarray, "row sentence column"]:
        """Return the loss in nats of SOS, of each word and of EOS. A word's loss is the sum of its units'.

        `max_length` cuts sentences as `data.max_length` does.

        Example:
            >>> run.ensemble().word_losses(["The wugs bark."])[:, 0, 2]
        """
        ids = self.vocabulary.encode(self._tokenised(sentences), max_length)
        return self.vocabulary.by_word(self.token_losses(ids, images), ids, max_length)

    def region_losses(self, sentences: Sequence[Sequence[str]]) -> RegionLosses:
        self.check_scores_sentences()
        tokens = self.tokens(chain.from_iterable(sentences))
        regions = [[tokens[text] for text in texts] for texts in sentences]
        losses = self.word_losses([sum(each, ()) for each in regions])
        # The first column is that of SOS.
        edges = [np.cumsum([1, *map(len, each)]).tolist() for each in regions]
        return [
            [[row[start:end] for start, end in pairwise(own)] for row, own in zip(rows, edges, strict=True)]
            for rows in losses.astype(np.float64)
        ]

    @by_groups
    def token_losses(self, ids: Ids, images: Images | None = None) -> Float[np.ndarray, "row sentence time"]:
        """Return each id's loss in nats, and 0 where the model predicts nothing."""
        self._check_predicts_tokens()
        ids = self._checked(ids, shortest=2)
        if self.is_a(CountedModel):
            return self._group.model.token_losses(ids)[None]
        from jaxchild.scoring.losses import token_losses

        return token_losses(self._group.stacks, ids, self._seen(images, len(ids)))

    @by_groups
    def logits(self, ids: Ids, images: Images | None = None) -> Float[np.ndarray, "row sentence time word"]:
        """Return the scores before the softmax, whose entry t predicts token t + 1. They are 0 at padding."""
        self._check_predicts_tokens()
        ids = self._checked(ids)
        if not len(ids):
            return np.zeros((len(self.rows), *ids.shape, len(self.vocabulary)), np.float32)
        is_counted = self.is_a(CountedModel)
        logits = self._group.model(ids)[None] if is_counted else self._outputs(None, ids, images)
        logits[:, ids == PAD] = 0
        return logits

    @by_groups
    def next_logits(self, ids: Ids, images: Images | None = None) -> Float[np.ndarray, "row sentence word"]:
        """Return the scores of the token that follows each row of ids."""
        self._require("This model does not predict the next word. Use a causal one.", CausalModel)
        if self.is_a(CountedModel):
            return self._group.model.next_logits(self._checked(ids))[None]
        return self._outputs(None, self._checked(ids), images, times=-1)

    @by_groups
    def hidden_states(
        self, sentences: Sequence[Sentence], images: Images | None = None, layer: int = -1
    ) -> Float[np.ndarray, "row word width"]:
        """Return a layer's state at the last unit of each word, with the sentences' words end to end.

        `layer` is from 0, the input embeddings, to `depth`, which the output layer reads. -1 is the last.

        Example:
            >>> run.ensemble().hidden_states(["Look!", "A ball."], layer=1).shape
            (3, 5, 512)
        """
        depth, ids = self.depth, self._checked(self.vocabulary.encode(self._tokenised(sentences)))
        # A model without input embeddings has no layer 0.
        lowest = int(next(self._group.networks()).word_vectors() is None)
        layers = *range(lowest, depth + 1), *range(lowest - depth - 1, 0)
        if not isinstance(layer, int | np.integer) or layer not in layers:
            raise InputError(f"This model has layers {lowest} to {depth}, or -1 for the last, not {layer!r}.")
        seen, found = self._seen(images, len(ids)), []
        for rows in cut_up(np.arange(len(ids)), _STATES_AT_ONCE):
            own = ids[rows][:, ids[rows].any(axis=0)]
            states = self._outputs(int(layer) % (depth + 1), own, None if seen is None else seen[rows])
            found.append(states[:, self.vocabulary.ends_word(own)])
        return np.concatenate(found, axis=1) if found else np.zeros((len(self.rows), 0, 0), np.float32)

    def embeddings(self) -> Float[np.ndarray, "row word width"] | None:
        """Return the input embeddings in the vocabulary's order, or None for a model that has none."""
        vectors = self._embeddings()
        return vectors if vectors.size else None

    def answers(self, inputs: Sequence[Sequence[str]], max_words: int) -> list[list[Tokens]]:
        """Return what each row writes after each input, up to the end mark or `max_words` words."""
        if self.is_a(CountedModel) or not (self.is_a(Transducer) or self.is_a(CausalModel)):
            raise InputError("Only an SRN, an encoder-decoder or a causal network can answer cues.")
        if not len(inputs):
            return [[] for _ in self.rows]
        written = self._answers(self.vocabulary.encode(inputs), max_words)
        lengths = (np.cumsum(written == EOS, axis=2) == 0).sum(axis=2).tolist()
        return [
            [tuple(words[:length]) for words, length in zip(own.tolist(), counts, strict=True)]
            for own, counts in zip(np.array(self.vocabulary.words, object)[written], lengths, strict=True)
        ]

    @by_groups
    def text_vectors(self, ids: Ids) -> Float[np.ndarray, "row sentence width"]:
        """Return a matcher's unit vector for each row of ids, which need not have SOS or EOS."""
        return self._vectors("text_vectors", ids)

    @by_groups
    def image_vectors(self, images: Images) -> Float[np.ndarray, "row image width"]:
        return self._vectors("image_vectors", self._seen(images, len(images)))

    @by_groups
    def similarities(self, words: Sequence[str], images: Images) -> Float[np.ndarray, "row word image"]:
        """Return the cosine of each word, alone, with each image."""
        return self.word_vectors(words) @ self.image_vectors(images).swapaxes(1, 2)

    def word_vectors(self, words: Sequence[str]) -> Float[np.ndarray, "row word width"]:
        """Return a matcher's unit vector for each word, which goes in without SOS or EOS."""
        ids = self.vocabulary.encode([[word] for word in words], 3)[:, 1:]
        return self.text_vectors(np.where(ids == EOS, PAD, ids)[:, : max(1, ids.shape[1] - 1)])

    @by_groups
    def noun_shares(
        self, cloze_set: ClozeSet, tolerance: float, images: Images | None = None
    ) -> Float[np.ndarray, "row answer 2"]:
        """Return each cloze's noun probability and its error bound.

        A typical cloze has a second answer, for robustness. `images` has one for each utterance of the split.
        """
        judge, words = cloze_judge(cloze_set, tolerance), tuple(cloze_set.fillers)
        rows = self._cloze_verdicts(cloze_set.clozes, words, judge, images, "Cloze")
        return np.array([[(each.noun_probability, each.error_bound) for each in chain(*row)] for row in rows])

    @by_groups
    def likeliest_fillers(
        self, clozes: Sequence[Cloze], words: Sequence[str], images: Images | None = None
    ) -> Float[np.ndarray, "row cloze rank 2"]:
        """Return, for each blank and rank, a place in `words` and that word's probability."""
        words = tuple(words)
        judge = ranking_judge(words, _LIKELIEST_FILLERS)
        rows = self._cloze_verdicts(clozes, words, judge, images, "Likeliest fillers")
        return np.array([[[(words.index(word), p) for word, p in top] for top in row] for row in rows])

    def verdicts(
        self, blanks: Sequence[Blank], words: Tokens, judge: Judge, images: Any = None, title: str = ""
    ) -> list[list[Any]]:
        """Return each row's verdicts on `words` in each blank, never cached. A `title` shows progress."""
        if self._group is None:
            parts = self._loaded(self.rows)
            return [row for part in parts for row in part.verdicts(blanks, words, judge, images, title)]
        seen = self._seen(images, len(blanks))
        found = search_blanks(self._group, self.vocabulary, blanks, words, judge, seen)
        by_blank: dict[int, Sequence[Any]] = {}
        with progress_bar(title, len(blanks)) as advance:
            for numbers, by_seed in found:
                by_blank.update(zip(numbers.tolist(), zip(*by_seed, strict=True), strict=True))
                advance(len(numbers))
        return [[by_blank[blank][row] for blank in range(len(blanks))] for row in range(len(self.rows))]

    def check_scores_sentences(self) -> None:
        if self.models.settings.architecture.is_a(Transducer):
            raise InputError("This model answers cues, and does not score sentences. Use `transform`.")
        self._check_predicts_tokens()

    def _check_predicts_tokens(self) -> None:
        self._require("This model predicts no words. Use `similarities`.", LanguageModel, Transducer)

    def _require(self, refusal: str, *kinds: type[Model]) -> None:
        if not issubclass(self.models.settings.architecture, kinds):
            raise InputError(refusal)

    def _loaded(self, rows: Sequence[Any]) -> Iterator[Self]:
        for group in self.models.groups(rows):
            yield replace(self, seeds=group.rows if self.seeds else (), _group=group)

    def _status(self, row: int | None) -> Text:
        at_step = f" at step {self.step:,}" if self.step else ""
        return Text(f"Scoring {self.name}{at_step}, {self._all_rows.index(row) + 1} of {len(self._all_rows)}")

    @property
    def _outline(self) -> Any:
        return _outline(self.models.settings, len(self.vocabulary))

    def _tokenised(self, sentences: Sequence[Sentence]) -> list[Tokens]:
        refuse_one_text(sentences)
        tokens = self.tokens(each for each in sentences if isinstance(each, str))
        return [tokens[each] if isinstance(each, str) else tuple(each) for each in sentences]

    def _checked(self, ids: Ids, shortest: int = 1) -> Ids:
        return checked_ids(self._group.model, self.vocabulary, ids, shortest)

    def _seen(self, images: Images | None, count: int) -> Any:
        """Return an image for each of `count` sentences, or None for a model that sees none."""
        if not self.is_a(SeesImages):
            return None
        width = self.models.settings.feature_width
        if images is None and self.default_image is not None:
            return np.broadcast_to(self.default_image, (count, width))
        return checked_images(images, count, width)

    @by_groups
    def _summed_losses(self, sentences: Sequence[Tokens]) -> np.ndarray:
        losses = summed_losses(self.token_losses, self.vocabulary, sentences, len(self.rows))
        return np.array([checked_losses(row, sentences) for row in losses])

    @by_groups
    def _embeddings(self) -> np.ndarray:
        tables = [model.word_vectors() for model in self._group.networks()]
        return np.zeros((len(tables), 0, 0)) if tables[0] is None else np.array(tables)

    @by_groups
    def _answers(self, ids: Ids, max_words: int) -> Int[np.ndarray, "row input max_words"]:
        from jaxchild.scoring.outputs import answers

        return answers(self._group.stacks, self._checked(ids), max_words)

    def _outputs(
        self, layer: int | None, ids: Ids, images: Images | None, times: Any = slice(None)
    ) -> np.ndarray:
        from jaxchild.scoring.outputs import outputs

        seen = self._seen(images, len(ids))
        return np.stack([outputs(network, layer, ids, seen, times) for network in self._group.networks()])

    def _vectors(self, method: str, rows: np.ndarray) -> np.ndarray:
        self._require("This model has no vectors for images. Use a run of contrastive or joint.", Matcher)
        from jaxchild.scoring.outputs import vectors

        return vectors(self._group.stacks, method, rows)

    def _cloze_verdicts(
        self, clozes: Sequence[Cloze], words: Tokens, judge: Judge, images: Images | None, title: str
    ) -> list[list[Any]]:
        if images is not None and self.is_a(SeesImages):
            # A blank that the user wrote belongs to no utterance, and so has no frame.
            frames = [self.default_image if each.utterance < 0 else images[each.utterance] for each in clozes]
            images = np.array(frames)
        return self.verdicts(blanks_of(clozes), words, judge, images, title)


@cache
def _outline(settings: Any, words: int) -> Any:
    """A network without weights, which can still say what it takes."""
    from jaxchild.models.network import abstract_network

    return abstract_network(settings, words)
