"""A run's seeds, scored together in waves that fit the memory."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from jaxchild.data.vocabulary import EOS, Vocabulary
from jaxchild.evaluation.blanks import Blank, Judge
from jaxchild.evaluation.scoring import Sentence, summed_losses
from jaxchild.runs.model_inputs import Ids, Image, Images, checked_ids, checked_images
from jaxchild.scoring.blank_rows import BlankRows, search_counts

if TYPE_CHECKING:
    from jaxchild.runs.run import Run
    from jaxchild.scoring.stacks import Stack
    from jaxchild.training.hardware import Hardware


@dataclass(frozen=True, eq=False)
class Wave:
    """Models that are scored together. Every result has a row for each of `seeds`.

    `model` is a baseline's counts, which need no `stacks`, or else says what the stacked networks are.
    """

    seeds: tuple[int, ...]
    model: Any
    stacks: Sequence["Stack"]
    vocabulary: Vocabulary
    default_image: Image | None = None

    @classmethod
    def of_one(
        cls, model: Any, vocabulary: Vocabulary, default_image: Image | None = None, seed: int = 0
    ) -> "Wave":
        """A baseline, or one network on the device that holds it."""
        if model.is_baseline:
            return cls((seed,), model, (), vocabulary)
        # Imported here, so that a run's results open without JAX.
        from jaxchild.scoring.stacks import Stack

        return cls((seed,), model, [Stack.alone(model)], vocabulary, default_image)

    def networks(self) -> Iterable[Any]:
        """Return each seed's model by itself."""
        if self.model.is_baseline:
            return [self.model]
        return chain.from_iterable(stack.each_network() for stack in self.stacks)

    def token_losses(self, ids: Ids, images: Images | None = None) -> Float[np.ndarray, "seed sentence time"]:
        """Return each id's loss in nats, and 0 where the model predicts nothing."""
        ids = checked_ids(self.model, self.vocabulary, ids, shortest=2)
        images = checked_images(self.model, self.default_image, images, len(ids))
        if self.model.is_baseline:
            return self.model.token_losses(ids)[None]
        from jaxchild.scoring.losses import token_losses

        return token_losses(self.stacks, ids, images)

    def sentence_losses(self, sentences: Sequence[Sentence]) -> Float[np.ndarray, "seed sentence"]:
        """Return each sentence's summed loss. However many they are, few tokens' losses are held at once."""
        return summed_losses(self.token_losses, self.vocabulary, sentences, len(self.seeds))

    def answers(self, ids: Ids, longest: int) -> list[list[tuple[str, ...]]]:
        """Return what each seed writes after each input, up to an end or `longest` words."""
        from jaxchild.scoring.decoding import answers

        written = answers(self.stacks, checked_ids(self.model, self.vocabulary, ids), longest)
        lengths = (np.cumsum(written == EOS, axis=2) == 0).sum(axis=2).tolist()
        return [
            [tuple(row[:length]) for row, length in zip(own.tolist(), counts, strict=True)]
            for own, counts in zip(np.array(self.vocabulary.words, object)[written], lengths, strict=True)
        ]

    def text_vectors(self, ids: Ids) -> Float[np.ndarray, "seed sentence width"]:
        """Return the unit vector of each row, which need not have SOS or EOS."""
        from jaxchild.scoring.vectors import vectors

        return vectors(self.stacks, "text_vectors", ids)

    def image_vectors(self, images: Images) -> Float[np.ndarray, "seed image width"]:
        from jaxchild.scoring.vectors import vectors

        checked = checked_images(self.model, None, images, len(images))
        assert checked is not None
        return vectors(self.stacks, "image_vectors", checked)

    def verdicts(
        self,
        blanks: Sequence[Blank],
        words: Sentence,
        judge: Judge,
        images: Images | None = None,
        advance: Callable[[int], None] | None = None,
    ) -> list[list[Any]]:
        """Return, for each seed, the judge's verdict on `words` in each blank. `advance` shows progress."""
        ids = self.vocabulary.encode([each.tokens for each in blanks])
        rows = BlankRows(
            np.arange(len(blanks)),
            checked_ids(self.model, self.vocabulary, ids),
            np.array([each.position + 1 for each in blanks], np.int32),
            checked_images(self.model, self.default_image, images, len(blanks)),
            np.array([self.vocabulary.id(word) for word in words], np.int32),
        )
        if self.model.is_baseline:
            parts = search_counts(self.model, rows, judge)
        else:
            from jaxchild.scoring.blank_search import search

            parts = search(self.stacks, rows, judge)
        by_blank: dict[int, Sequence[Any]] = {}
        for numbers, by_seed in parts:
            by_blank.update(zip(numbers.tolist(), zip(*by_seed, strict=True), strict=True))
            if advance:
                advance(len(numbers))
        return [[by_blank[blank][seed] for blank in range(len(blanks))] for seed in range(len(self.seeds))]


def waves(
    run: "Run",
    seeds: Sequence[int] | None = None,
    step: int | None = None,
    hardware: "Hardware | None" = None,
) -> Iterator[Wave]:
    """Yield `seeds`, by default every usable one, with their best weights or those kept at `step`.

    Without `hardware`, they use this process's devices of the kind that `jax.default_device` chose.
    """
    seeds = run.seeds if seeds is None else seeds
    loads = {seed: partial(run._network, run._entry(seed, step)["seed"], step) for seed in seeds}
    if run.config.architecture.is_baseline:
        return (Wave.of_one(load(), run.vocabulary, seed=seed) for seed, load in loads.items())
    return waves_of(loads, run.config.model, run.vocabulary, run._stored_images("mean"), hardware)


def waves_of(
    loads: Mapping[int, Callable[[], Any]],
    settings: Any,
    vocabulary: Vocabulary,
    default_image: Image | None = None,
    hardware: "Hardware | None" = None,
) -> Iterator[Wave]:
    """Yield networks with these `model.` settings. Each seed's is loaded only when its wave is due."""
    import jax

    from jaxchild.models.network import abstract_network
    from jaxchild.scoring.stacks import seeds_that_fit, stacks_of
    from jaxchild.training.hardware import Hardware

    if not loads:
        return
    chosen = jax.config.values["jax_default_device"] or "auto"
    on = hardware or Hardware.choose(getattr(chosen, "platform", chosen))
    devices = [device for device in on.devices if device.process_index == jax.process_index()]
    # Training makes its first device the default. Any other was picked out by the user.
    if hardware is None and chosen in devices[1:]:
        devices = [chosen]
    model, seeds = abstract_network(settings, len(vocabulary)), list(loads)
    most = on.seeds_at_once or seeds_that_fit(model, devices, on.packed)
    # Even waves, since the last is padded to the size of the first.
    width = math.ceil(len(seeds) / math.ceil(len(seeds) / most))
    spares: list[Any] = []
    for start in range(0, len(seeds), width):
        own = tuple(seeds[start : start + width])
        stacks = stacks_of([loads[seed] for seed in own], devices, on.packed, width)
        for stack in stacks:
            stack.spares = spares
        yield Wave(own, model, stacks, vocabulary, default_image)
