"""From the models' scores to each group's effect, the fit on fresh halves, and the confirmation."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, compress, product
from typing import Any

import numpy as np
from jaxtyping import Float

from experiments.attribution.models import Learner, Learners
from experiments.attribution.question import Scores
from experiments.results.findings import LEVEL
from experiments.results.tables import Row
from jaxchild.evaluation import compare_scores, fit_on_fresh_halves, group_effects, holm
from jaxchild.evaluation.attribution import Heard, cross_validated_fit, pieces, relevance

FRESH_HALVES, SEEDS_PER_FRESH_HALF, CONFIRMING_SEEDS = 20, 2, 10
# The checks have seeds of their own, so that more models can be added.
_FIRST_FRESH_SEED, _FIRST_CONFIRMING_SEED = 1_000_000, 2_000_000
# The random removal must come from other groups, and have some to choose among.
_MOST_REMOVED = 0.45
_TOP_GROUPS, _UTTERANCES_SHOWN, _CROSS_VALIDATED = 3, 5, 100


class Attributed:
    """Making one trains whatever models are lacking. `tables` has the rows of each CSV file."""

    def __init__(self, learners: Learners, heard: Heard, confirm: int) -> None:
        self._learners, self._groups, self._items = learners, learners.groups, learners.items
        groups, items, self._targets = self._groups, self._items, learners.items.targets
        own = [Learner(seed, groups.hearing(half)) for seed, half in enumerate(heard)]
        means = items.means(scores := learners.scores(own, "on random halves"))
        self._effects, self._fits = group_effects(heard, means, groups.sizes), self._fit(heard, scores)
        self._p_holm = np.array(holm(self._effects.p.ravel().tolist())).reshape(self._effects.p.shape)
        # A regression that predicts no better than word counts, for a paradigm or its suite, names no cause.
        # Balanced pairs can each follow word counts, which cancel in their mean. So the mean can count too.
        (_, _, gain), (fit_low, _, gain_low), _ = self._fits
        beats = ((gain[0] > 0) & (fit_low[0] > 0)) | ((gain_low[1] > 0) & (fit_low[1] > 0))
        suites = [each.suite for each in self._targets]
        self._beats = beats & beats[list(map(suites.index, suites))]
        self._is_cause = (self._p_holm < LEVEL) & self._beats[None]
        clearest = np.where(self._is_cause, self._effects.p, 1).min(axis=0).argsort(kind="stable")
        confirmed = [at for at in clearest[:confirm] if self._is_cause[:, at].any()]
        self.tables: dict[str, list[Row]] = {
            "attribution": list(self._effect_rows()),
            "fit": list(self._fit_rows()),
            "confirmation": self._confirmation(confirmed),
            "utterances": list(self._utterance_rows()),
            "halves": [{"seed": seed, "group": groups.names[at]} for seed, at in np.argwhere(heard).tolist()],
            "scores": [self._row(at, seed=seed, score=own) for (seed, at), own in np.ndenumerate(means)],
        }

    def _fit(self, heard: Heard, scores: Scores) -> Float[np.ndarray, "3 3 2 target"]:
        """As `fit_on_fresh_halves`, for each target's single items and then for their mean."""
        fresh = self._learners.halves(range(_FIRST_FRESH_SEED, _FIRST_FRESH_SEED + FRESH_HALVES))
        # All fresh halves have the same new seeds, so that their scores differ by what was heard.
        hears, seeds = list(map(self._groups.hearing, fresh)), range(SEEDS_PER_FRESH_HALF)
        learners = [Learner(_FIRST_FRESH_SEED + seed, own) for own in hears for seed in seeds]
        real = self._learners.scores(learners, "on fresh halves").reshape(len(fresh), len(seeds), -1)
        items, parts = self._items, [each.places for each in self._targets]
        singly = fit_on_fresh_halves(heard, scores, fresh, real.mean(axis=1), self._by_counts(fresh), parts)
        # A mean is one number, for which the fresh halves are too few.
        counted = items.means(self._by_counts(heard[:_CROSS_VALIDATED]))
        return np.stack([singly, cross_validated_fit(heard, items.means(scores), counted)], axis=2)

    def _by_counts(self, halves: Heard) -> Scores:
        heard = (compress(self._groups.utterances, self._groups.hearing(each)) for each in halves)
        return np.array(list(map(self._items.by_counts, heard)))

    def _row(self, target: int, **cells: Any) -> Row:
        return {"suite": self._targets[target].suite, "paradigm": self._targets[target].paradigm, **cells}

    def _effect_rows(self) -> Iterator[Row]:
        for target, (group, name) in product(range(len(self._targets)), enumerate(self._groups.names)):
            effect, low, high, p, p_holm = (each[group, target] for each in (*self._effects, self._p_holm))
            row = self._row(target, group=name, effect=effect, low=low, high=high, p_holm=p_holm, p=p)
            yield row | {"is_cause": self._is_cause[group, target], "utterances": self._groups.sizes[group]}

    def _fit_rows(self) -> Iterator[Row]:
        parts = ("", "mean_"), ("fit", "word_counts", "gain"), ("", "_low", "_high")
        for at, target in enumerate(self._targets):
            values = dict(zip(map("".join, product(*parts)), self._fits[..., at].T.flat, strict=True))
            yield self._row(at, items=len(target.places), **values, beats_counts=self._beats[at])

    def _top(self, target: int) -> tuple[int, list[int]]:
        """The sign of the clearest cause, and the causes of that sign, or without any, the top few groups."""
        effects, is_cause = self._effects.effect[:, target], self._is_cause[:, target]
        sign = -1 if is_cause.any() and effects[self._effects.p[:, target].argmin()] < 0 else 1
        ranked = [group for group in np.argsort(-sign * effects).tolist() if sign * effects[group] > 0]
        return sign, [group for group in ranked if is_cause[group]] or ranked[:_TOP_GROUPS]

    def _utterance_rows(self) -> Iterator[Row]:
        sentences = [each.tokens for each in self._groups.utterances]
        counts = Counter(chain.from_iterable(map(pieces, sentences)))
        for at, target in enumerate(self._targets):
            sign, top = self._top(at)
            tests = [self._items.sentences[place][::sign] for place in target.places]
            for group in top:
                own = list(dict.fromkeys(compress(sentences, self._groups.number == group)))
                ranked = sorted(zip(relevance(tests, own, counts), own, strict=True), reverse=True)
                for score, words in (each for each in ranked[:_UTTERANCES_SHOWN] if each[0]):
                    name, text = self._groups.names[group], " ".join(words)
                    yield self._row(at, group=name, utterance=text, relevance=score)

    def _confirmation(self, targets: list[int]) -> list[Row]:
        """Train on everything but a target's top groups, against as many utterances of other groups."""
        groups, rows, agrees = self._groups, [], []
        for target in targets:
            top = self._top(target)[1]
            top = list(compress(top, groups.sizes[top].cumsum() <= _MOST_REMOVED * groups.sizes.sum()))
            if not top:
                continue
            is_top, seeds = np.isin(groups.number, top), _FIRST_CONFIRMING_SEED + np.arange(CONFIRMING_SEEDS)
            learners = [Learner(seed, ~is_top) for seed in seeds.tolist()]
            learners += [Learner(seed, groups.without_as_many(is_top, seed)) for seed in seeds.tolist()]
            scores = self._learners.scores(learners, f"to confirm {self._targets[target].paradigm}")
            without, control = self._items.means(scores)[:, target].reshape(2, -1, 1)
            test = compare_scores(without, control, over="seeds", bounds=(-np.inf, np.inf))
            row = self._row(target, groups="; ".join(groups.names[at] for at in top), utterances=is_top.sum())
            row |= {"without_top": without.mean(), "without_random": control.mean()}
            rows.append(row | dict(zip(("difference", "low", "high", "p"), test, strict=True)))
            agrees.append(self._effects.effect[top[0], target] * test.difference < 0)
        for row, p, is_as_predicted in zip(rows, holm([row["p"] for row in rows]), agrees, strict=True):
            row |= {"p_holm": p, "is_confirmed": p is not None and p < LEVEL and is_as_predicted}
        return rows
