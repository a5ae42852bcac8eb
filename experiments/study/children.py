"""Every child's model on every child's speech: the matrix, and each child's advantage on their own."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from experiments.analyses.other_speech import OtherSpeech
from experiments.results.figures import Figure
from experiments.results.findings import Findings
from experiments.results.page import Block, Plot, Table
from experiments.results.tables import Rows, grouped
from experiments.results.wording import interval, number
from experiments.study.spec import Condition
from jaxchild.evaluation import mean_score
from jaxchild.evaluation.statistics import jackknife

Matrix = Float[np.ndarray, "model speech"]


class ChildMatrix:
    """One model's bits per word. A row is the child that it heard, and a column the one it is tested on."""

    def __init__(self, model: str, children: Sequence[str], bits: Matrix) -> None:
        self.model, self.children, self.bits = model, children, bits
        gaps = bits - bits.diagonal()[None]

        def mean_advantage(kept: Bool[np.ndarray, " child"]) -> float:
            return gaps[kept][:, kept].sum() / (kept.sum() * (kept.sum() - 1))

        # A child is left out both as a model and as a test, and one pair must remain.
        self.overall = (
            [gaps.sum() / 2, None, None] if len(bits) < 3 else jackknife(mean_advantage, len(bits)).tolist()
        )
        self.own = [
            tuple(mean_score(np.delete(own, at), bounds=(-np.inf, np.inf))) for at, own in enumerate(gaps.T)
        ]

    @property
    def conclusion(self) -> str:
        mean, low, high = self.overall
        sure = "" if low is None else f" (95% interval over children: {interval(low, high)})"
        return f"With ‘{self.model}’, a child's own model has an advantage of {mean:.2f} bits a word{sure}."

    def _advantages(self) -> Iterator[tuple[str, Sequence[Any]]]:
        return zip(["all children", *self.children], [self.overall, *self.own], strict=True)

    def rows(self) -> Iterator[Rows]:
        for child, own in zip(self.children, self.bits, strict=True):
            yield Rows(
                "child_matrix", model=self.model, heard=child, tested_on=self.children, bits_per_word=own
            )
        for child, (mean, low, high) in self._advantages():
            yield Rows("child_advantages", model=self.model, child=child, advantage=mean, low=low, high=high)

    def blocks(self) -> Iterator[Block]:
        caption = "Bits per word. The colour is the excess over the model of the child that is tested."
        yield Plot(
            f"children-{self.model}", f"{self.model} on every child", caption, partial(_draw, matrix=self)
        )
        caption = (
            f"With ‘{self.model}’. A child's advantage is the other models' mean on that child's speech, "
            "less their own model's, with an interval over the other children. The mean's is a jackknife "
            "over children. Feng and Frank (2026) found 0.77 (0.62 to 0.92) on 16 children."
        )
        rows = [[child, number(mean), interval(low, high)] for child, (mean, low, high) in self._advantages()]
        yield Table(caption, ["child", "advantage", "95% interval"], rows)


def child_matrices(conditions: Sequence[Condition], findings: Findings) -> Iterator[ChildMatrix]:
    """One for each model that several children share. A child whose run failed is left out."""
    bits = {
        (e.model, e.key["speech"]): e.estimate.mean
        for e in findings.of(OtherSpeech.name)
        if e.scale == "bits"
    }
    scored = (each for each in conditions if each.keys.each_child and each.name in {name for name, _ in bits})
    for model, own in grouped(
        scored, lambda each: each.name.removesuffix(f" {each.factors['child']}")
    ).items():
        children = [each.factors["child"] for each in own]
        if len(own) > 1:
            yield ChildMatrix(
                model, children, np.array([[bits[e.name, child] for child in children] for e in own])
            )


def _draw(figure: Figure, matrix: ChildMatrix) -> None:
    count, gaps = len(matrix.children), matrix.bits - matrix.bits.diagonal()[None]
    figure.set_size_inches(2.6 + 0.45 * count, 1.6 + 0.4 * count)
    axes, most = figure.subplots(), 1.5 * np.abs(gaps).max()
    picture = axes.imshow(gaps, cmap="PuOr_r", vmin=-most, vmax=most)
    figure.colorbar(picture, label="more bits a word than the child's own model")
    for (row, column), value in np.ndenumerate(matrix.bits):
        axes.text(column, row, f"{value:.2f}", ha="center", va="center", size=7)
    axes.set_xticks(range(count), matrix.children, rotation=45, ha="right")
    axes.set_yticks(range(count), matrix.children)
    axes.set(xlabel="tested on the speech heard by", ylabel="trained on the speech heard by")
