"""Whatever can be scored: a run's seeds, an n-gram, or someone else's model. Importing it needs no JAX."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, pairwise, takewhile
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int
from rich.console import Console
from rich.markup import escape
from rich.progress import Progress
from rich.text import Text

from jaxchild.data.tokenizer import tokenizer_for
from jaxchild.data.vocabulary import EOS, PAD, Vocabulary
from jaxchild.errors import InputError
from jaxchild.evaluation.blanks import Blank, Judge, ranking_judge
from jaxchild.evaluation.cloze import Cloze, ClozeSet, blanks_of, cloze_judge
from jaxchild.evaluation.scoring import checked_losses, summed_losses
from jaxchild.evaluation.spelling import tokens_in
from jaxchild.models.contract import Model, Objective, SeesImages
from jaxchild.models.counted import CountedModel
from jaxchild.scoring.cache import ScoreCache, digest
from jaxchild.scoring.loading import Group, OneModel, SeedNetworks
from jaxchild.scoring.model_inputs import BlankRows, Found, Ids, Image, Images, checked_ids, checked_images

Tokens = tuple[str, ...]
Sentence = str | Sequence[str]
"""Text as it was written, or a list of tokens."""
RegionLosses = list[list[list[Float[np.ndarray, " token"]]]]
"""For each row, sentence and region, the losses of the region's tokens."""

_LIKELIEST_FILLERS = 5
_BLANKS_COUNTED_AT_ONCE = 64


class Ensemble:
    """Models that are scored together. Every result has a row for each of `rows`.

    Attributes:
        name: what tables call it.
        objective: what it predicts, and from what.
        seeds: empty for an n-gram or someone else's model, which has one row.
        faults: what went wrong in training, for each seed where something did.
        step: the step of training that the weights are from, or None for the run's final choice.
    """

    name: str
    objective: Objective
    seeds: tuple[int, ...] = ()
    faults: Mapping[int, str] = {}
    step: int | None = None

    @property
    def rows(self) -> tuple[int | None, ...]:
        return self.seeds or (None,)

    def is_a(self, kind: type[Model]) -> bool:
        """Whether its models are of this kind, such as `LanguageModel`."""
        raise NotImplementedError

    def parts(self) -> Iterator[Self]:
        """Yield groups of seeds that fit the memory, in order.

        A part loads its weights when it first needs them, and holds them while it lives. To load each seed
        once, make all your calls on one part before you take the next.
        """
        yield self

    def sentence_losses(self, sentences: Sequence[Sentence]) -> Float[np.ndarray, "row sentence"]:
        """Return each sentence's summed loss in nats.

        Args:
            sentences: texts as they were written, which the ensemble tokenises its own way, or lists of
                tokens, which are taken as they are.

        Example:
            >>> run.ensemble().sentence_losses(["The dogs bark.", "The dogs barks."])
        """
        raise NotImplementedError

    def region_losses(self, sentences: Sequence[Sequence[str]]) -> RegionLosses:
        """Return each token's loss in nats, by row, sentence and region. The sentence's end is not scored.

        Args:
            sentences: for each sentence, the texts of its regions as they were written.

        Example:
            >>> run.ensemble().region_losses([["The dogs", "bark."]])[0][0][1].sum()
        """
        raise NotImplementedError


@dataclass(eq=False, repr=False)
class OurModels(Ensemble):
    """A run's seeds, or an n-gram of its corpus. `Run.ensemble` and `Run.baselines` make them.

    Wherever a method takes `images`, a model that sees nothing ignores them, and one that sees gets
    `default_image` if there are none.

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
            stored = tuple(
                takewhile(lambda seed: cache.requests and cache.has(seed, cache.requests), left[1:])
            )
            if stored:
                yield replace(self, seeds=stored, models=self.models.apart())
            left = left[1 + len(stored) :]
        if left:
            yield from (
                replace(self, seeds=seeds, models=models) for seeds, models in self.models.split(left)
            )

    def each(self) -> Iterator[Self]:
        """Yield a view of each row, so that a caller can hold one seed's large answer at a time."""
        return (replace(self, seeds=() if row is None else (row,)) for row in self.rows)

    def tokens(self, texts: Iterable[str]) -> dict[str, Tokens]:
        """Return each text's tokens, as the corpus would spell them."""
        distinct = dict.fromkeys(texts)
        if new := [text for text in distinct if text not in self._tokens]:
            self._tokens |= tokens_in(self.vocabulary, new, tokenizer_for(self.tokenizer()))
        return {text: self._tokens[text] for text in distinct}

    def sentence_losses(self, sentences: Sequence[Sentence]) -> Float[np.ndarray, "row sentence"]:
        refuse_one_text(sentences)
        tokens = self.tokens(each for each in sentences if isinstance(each, str))
        tokenised = [tokens[each] if isinstance(each, str) else tuple(each) for each in sentences]
        return self._scores(self._sentence_losses, tokenised)

    def region_losses(self, sentences: Sequence[Sequence[str]]) -> RegionLosses:
        tokens = self.tokens(chain.from_iterable(sentences))
        regions = [[tokens[text] for text in texts] for texts in sentences]
        losses = self.token_losses(self.vocabulary.encode([sum(each, ()) for each in regions]))
        # The first column is that of SOS.
        edges = [np.cumsum([1, *map(len, each)]).tolist() for each in regions]
        return [
            [[row[start:end] for start, end in pairwise(own)] for row, own in zip(rows, edges, strict=True)]
            for rows in losses.astype(np.float64)
        ]

    def token_losses(self, ids: Ids, images: Images | None = None) -> Float[np.ndarray, "row sentence time"]:
        """Return each id's loss in nats, and 0 where the model predicts nothing."""
        return self._scores(self._token_losses, np.asarray(ids), self._seen(images))

    def logits(self, ids: Ids, images: Images | None = None) -> Float[np.ndarray, "row sentence time word"]:
        """Return the scores before the softmax, whose entry t predicts token t + 1. They are 0 at padding."""
        return self._scores(self._logits, np.asarray(ids), self._seen(images))

    def embeddings(self) -> Float[np.ndarray, "row word width"] | None:
        """Return the input embeddings in the vocabulary's order, or None for a model that has none."""
        vectors = self._scores(self._embeddings)
        return vectors if vectors.size else None

    def answers(self, inputs: Sequence[Sequence[str]], max_words: int) -> list[list[Tokens]]:
        """Return what each row writes after each input, up to the end mark or `max_words` words."""
        if not len(inputs):
            return [[] for _ in self.rows]
        written = self._scores(self._answers, self.vocabulary.encode(inputs), max_words)
        lengths = (np.cumsum(written == EOS, axis=2) == 0).sum(axis=2).tolist()
        return [
            [tuple(words[:length]) for words, length in zip(own.tolist(), counts, strict=True)]
            for own, counts in zip(np.array(self.vocabulary.words, object)[written], lengths, strict=True)
        ]

    def text_vectors(self, ids: Ids) -> Float[np.ndarray, "row sentence width"]:
        """Return a matcher's unit vector for each row of ids, which need not have SOS or EOS."""
        return self._scores(self._text_vectors, ids)

    def image_vectors(self, images: Images) -> Float[np.ndarray, "row image width"]:
        return self._scores(self._image_vectors, images)

    def similarities(self, words: Sequence[str], images: Images) -> Float[np.ndarray, "row word image"]:
        """Return the cosine of each word, alone, with each image."""
        ids = np.array([self.vocabulary.id(word) for word in words], np.int32)[:, None]
        return self._scores(self._similarities, ids, np.asarray(images))

    def noun_shares(
        self, cloze_set: ClozeSet, tolerance: float, images: Images | None = None
    ) -> Float[np.ndarray, "row answer 2"]:
        """Return each cloze's noun probability and its error bound.

        A typical cloze has a second answer, for robustness. `images` has one for each utterance of the split.
        """
        return self._scores(self._noun_shares, cloze_set, tolerance, self._seen(images))

    def likeliest_fillers(
        self, clozes: Sequence[Cloze], words: Sequence[str], images: Images | None = None
    ) -> Float[np.ndarray, "row cloze rank 2"]:
        """Return, for each blank and rank, a place in `words` and that word's probability."""
        return self._scores(self._likeliest_fillers, clozes, tuple(words), self._seen(images))

    def verdicts(
        self, blanks: Sequence[Blank], words: Tokens, judge: Judge, images: Images | None = None
    ) -> list[list[Any]]:
        """Return, for each row, the judge's verdict on `words` in each blank. These are never cached."""
        groups, seen = self.models.groups(self.rows), self._seen(images)
        return [own for group in groups for own in self._verdicts(group, blanks, words, judge, seen)]

    def _scores(self, compute: Callable[..., Iterable[np.ndarray]], *arguments: Any) -> np.ndarray:
        """Return each row of `compute(group, *arguments)`, computing only the rows that the cache lacks."""
        groups = self.models.groups
        if self.cache is None:
            return np.stack([own for group in groups(self.rows) for own in compute(group, *arguments)])
        request = digest(compute.__name__, arguments)
        found: dict[int | None, Any] = {row: self.cache.load(row, request) for row in self.rows}
        if lacking := [row for row in self.rows if found[row] is None]:
            with Console(stderr=True).status(self._progress(lacking[0])) as status:
                for group in groups(lacking):
                    for row, scores in zip(group.rows, compute(group, *arguments), strict=True):
                        self.cache.store(row, request, scores)
                        found[row] = scores
                        status.update(self._progress(row))
        return np.stack(list(found.values()))

    def _progress(self, row: int | None) -> Text:
        at_step = f" at step {self.step:,}" if self.step else ""
        return Text(f"Scoring {self.name}{at_step}, {self._all_rows.index(row) + 1} of {len(self._all_rows)}")

    def _seen(self, images: Images | None) -> Images | None:
        return np.asarray(images) if images is not None and self.is_a(SeesImages) else None

    # The methods below compute the rows of one group. They import JAX only when a network is scored.

    def _token_losses(self, group: Group, ids: Ids, images: Images | None = None) -> np.ndarray:
        ids = checked_ids(group.model, self.vocabulary, ids, shortest=2)
        if not group.stacks:
            return group.model.token_losses(ids)[None]
        from jaxchild.scoring.losses import token_losses

        return token_losses(
            group.stacks, ids, checked_images(group.model, self.default_image, images, len(ids))
        )

    def _sentence_losses(self, group: Group, sentences: Sequence[Tokens]) -> Iterator[np.ndarray]:
        losses = summed_losses(
            partial(self._token_losses, group), self.vocabulary, sentences, len(group.rows)
        )
        return (checked_losses(own, sentences) for own in losses)

    def _logits(self, group: Group, ids: Ids, images: Images | None) -> Iterator[np.ndarray]:
        ids = checked_ids(group.model, self.vocabulary, ids)
        images = checked_images(group.model, self.default_image, images, len(ids))
        for model in group.networks():
            if not len(ids):
                logits = np.zeros((*ids.shape, len(self.vocabulary)), np.float32)
            elif group.stacks:
                from jaxchild.scoring.outputs import in_batches

                logits = np.concatenate(list(in_batches(model, "__call__", ids, images)))
            else:
                logits = model(ids)
            logits[ids == PAD] = 0
            yield logits

    def _embeddings(self, group: Group) -> Iterator[np.ndarray]:
        for model in group.networks():
            vectors = model.word_vectors()
            yield np.zeros((0, 0)) if vectors is None else np.array(vectors)

    def _answers(self, group: Group, ids: Ids, max_words: int) -> Int[np.ndarray, "row input max_words"]:
        from jaxchild.scoring.outputs import answers

        return answers(group.stacks, checked_ids(group.model, self.vocabulary, ids), max_words)

    def _text_vectors(self, group: Group, ids: Ids) -> np.ndarray:
        from jaxchild.scoring.outputs import vectors

        return vectors(group.stacks, "text_vectors", ids)

    def _image_vectors(self, group: Group, images: Images) -> np.ndarray:
        from jaxchild.scoring.outputs import vectors

        checked = checked_images(group.model, None, images, len(images))
        assert checked is not None
        return vectors(group.stacks, "image_vectors", checked)

    def _similarities(self, group: Group, ids: Ids, images: Images) -> np.ndarray:
        return self._text_vectors(group, ids) @ self._image_vectors(group, images).swapaxes(1, 2)

    def _noun_shares(
        self, group: Group, cloze_set: ClozeSet, tolerance: float, images: Images | None
    ) -> Iterator[np.ndarray]:
        judge, words = cloze_judge(cloze_set, tolerance), tuple(cloze_set.fillers)
        for own in self._cloze_verdicts(group, cloze_set.clozes, words, judge, images, "Cloze"):
            yield np.array([(each.noun_probability, each.error_bound) for found in own for each in found])

    def _likeliest_fillers(
        self, group: Group, clozes: Sequence[Cloze], words: Tokens, images: Images | None
    ) -> Iterator[np.ndarray]:
        judge = ranking_judge(words, _LIKELIEST_FILLERS)
        for own in self._cloze_verdicts(group, clozes, words, judge, images, "Likeliest fillers"):
            yield np.array([[(words.index(word), chance) for word, chance in ranked] for ranked in own])

    def _cloze_verdicts(
        self,
        group: Group,
        clozes: Sequence[Cloze],
        words: Tokens,
        judge: Judge,
        images: Images | None,
        title: str,
    ) -> list[list[Any]]:
        if images is not None:
            # A blank that the user wrote belongs to no utterance, and so has no frame.
            images = np.array(
                [self.default_image if each.utterance < 0 else images[each.utterance] for each in clozes]
            )
        with progress_bar(title, len(clozes)) as advance:
            return self._verdicts(group, blanks_of(clozes), words, judge, images, advance)

    def _verdicts(
        self,
        group: Group,
        blanks: Sequence[Blank],
        words: Tokens,
        judge: Judge,
        images: Images | None,
        advance: Callable[[int], None] = lambda _: None,
    ) -> list[list[Any]]:
        rows = BlankRows(
            np.arange(len(blanks)),
            checked_ids(
                group.model, self.vocabulary, self.vocabulary.encode([each.tokens for each in blanks])
            ),
            np.array([each.position + 1 for each in blanks], np.int32),
            checked_images(group.model, self.default_image, images, len(blanks)),
            np.array([self.vocabulary.id(word) for word in words], np.int32),
        )
        if group.stacks:
            from jaxchild.scoring.blank_search import search

            parts = search(group.stacks, rows, judge)
        else:
            parts = _search_counts(group.model, rows, judge)
        by_blank: dict[int, Sequence[Any]] = {}
        for numbers, by_seed in parts:
            by_blank.update(zip(numbers.tolist(), zip(*by_seed, strict=True), strict=True))
            advance(len(numbers))
        return [[by_blank[blank][row] for blank in range(len(blanks))] for row in range(len(group.rows))]


def _search_counts(model: CountedModel, blanks: BlankRows, judge: Judge) -> Iterator[Found]:
    for part in blanks.in_parts(np.arange(len(blanks.ids)), _BLANKS_COUNTED_AT_ONCE):
        losses = model.blank_losses(part.ids, part.positions, part.words)
        yield part.numbers, part.verdicts(judge, losses[None])


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a bar, if there is a terminal, and give the function that advances it."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        yield partial(progress.advance, progress.add_task(escape(title), total=total))


def refuse_one_text(sentences: Sequence[Any]) -> None:
    """A text is itself a sequence, and would be scored a letter at a time."""
    if isinstance(sentences, str):
        raise InputError(f"Give a list of sentences, such as [{sentences!r}].")
