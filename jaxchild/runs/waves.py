"""A run's seeds in waves that fit the memory, for the analyses that do not use `Run.ensemble` yet."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from jaxchild.data.vocabulary import Vocabulary
from jaxchild.runs.run import Run
from jaxchild.scoring.ensemble import OurModels
from jaxchild.scoring.loading import OneModel


class Wave:
    def __init__(self, part: OurModels, seeds: Sequence[int]) -> None:
        self._part, self.seeds = part, seeds
        self.vocabulary, self.default_image = part.vocabulary, part.default_image
        self.token_losses, self.sentence_losses = part.token_losses, part.sentence_losses
        self.text_vectors, self.image_vectors = part.text_vectors, part.image_vectors

    @classmethod
    def of_one(cls, model: Any, vocabulary: Vocabulary) -> "Wave":
        return cls(OurModels("", (), OneModel(model.settings, lambda: model), vocabulary), [0])

    def networks(self) -> Iterable[Any]:
        return self._group().networks()

    def answers(self, ids: Any, longest: int) -> list[list[tuple[str, ...]]]:
        inputs = [[self.vocabulary.words[word] for word in row if word][1:-1] for row in ids.tolist()]
        return self._part.answers(inputs, longest)

    def verdicts(
        self, blanks: Any, words: Any, judge: Any, images: Any, advance: Callable[[int], None]
    ) -> list[list[Any]]:
        return self._part._verdicts(self._group(), blanks, words, judge, images, advance)

    def _group(self) -> Any:
        rows: Any = self._part.rows
        return next(self._part.models.groups(rows))


def waves(run: Run, seeds: Sequence[int], step: int | None = None) -> Iterator[Wave]:
    return (Wave(part, part.seeds or seeds) for part in run.ensemble(seeds, step).parts())
