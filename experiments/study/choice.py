"""With `choose = true`: each model's best condition, by validation loss alone."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from statistics import fmean

from experiments.results.tables import grouped
from experiments.results.wording import listed
from experiments.study.inputs import Planned
from jaxchild.errors import InputError
from jaxchild.models.contract import CausalModel
from jaxchild.runs.experiment import Experiment
from jaxchild.scoring.cache import digest
from jaxchild.settings import flatten

LOSS, BITS = "val_loss", "val_bits_per_word"
Conditions = Mapping[str, Sequence[Planned]]


def validation_test(experiment: Experiment, metric: str = LOSS) -> str:
    """A digest that is equal for runs whose validation scores are comparable. Bits need no one vocabulary."""
    config, words = experiment.config, sorted(experiment.vocabulary.words) if metric == LOSS else []
    mixed, sentences = config.architecture.mixes_losses(config.model), experiment.corpus.sentences("val")
    return digest(config.objective, float(mixed), words, config.data.max_length, sentences)


def common_metric(runs: Iterable[Planned]) -> str | None:
    """The validation score by which all these runs can be ranked, if there is one."""
    experiments = [each.experiment for each in runs]
    have = {LOSS: all(each.task for each in experiments), BITS: all(e.is_a(CausalModel) for e in experiments)}
    for metric in (metric for metric, is_had in have.items() if is_had):
        if len({validation_test(each, metric) for each in experiments}) == 1:
            return metric
    return None


def candidates(conditions: Conditions) -> list[list[str]]:
    """The names of each model's conditions. A model is one `config` on one child's input."""
    models = {
        name: (runs[0].condition.keys.config, runs[0].corpus_label) for name, runs in conditions.items()
    }
    groups = list(grouped(models, models.get).values())
    for names in groups:
        if not common_metric(run for name in names for run in conditions[name]):
            raise InputError(
                f"choose = true needs comparable validation losses, and those of {listed(names, 4)} are not. "
                "They need one validation split, data.max_length and objective, and one vocabulary unless "
                "they predict each word from those before it."
            )
    return groups


class Choice:
    """`scores` has, for each condition that lost no seed, every seed's validation scores by metric.

    Attributes:
        winner_of: for each condition, the best of its model's. A model with no whole condition has none.
        winners: those that won.
        best: the best of the winners, if they can be ranked.
    """

    def __init__(self, conditions: Conditions, scores: Mapping[str, Mapping[str, Sequence[float]]]) -> None:
        self._conditions, self._scores, self._groups = conditions, scores, candidates(conditions)
        found = ((names, self._lowest(names)) for names in self._groups)
        self.winner_of = {name: winner for names, winner in found if winner for name in names}
        self.winners = list(dict.fromkeys(self.winner_of.values()))
        self.best = self._lowest(self.winners)

    @property
    def contrasts(self) -> list[tuple[str, str]]:
        """Each condition with its model's winner, and the winners with each other."""
        losers = [(name, winner) for name, winner in self.winner_of.items() if name != winner]
        ordered = sorted(self.winners, key=lambda name: name == self.best)
        return [*losers, *combinations(ordered, 2)]

    def conclusions(self) -> Iterator[str]:
        """Who won, and which of the winners' settings lie at the edge of those that were tried."""
        for names in (names for names in self._groups if names[1:] and names[0] in self.winner_of):
            winner, by_bits = self.winner_of[names[0]], self._metric(names) == BITS
            score = "bits per word" if by_bits else "loss"
            yield f"‘{winner}’ was chosen from {len(names)} conditions on validation {score}."
            if edges := list(self._edges(winner, names)):
                yield f"It lies at the edge of the grid, so try values beyond: {listed(edges)}."
        if len(self.winners) < len(self.winner_of):
            yield f"Only {listed(f'‘{name}’' for name in self.winners)} took the other tests."

    def cautions(self) -> Iterator[str]:
        if len(self.winners) < len(self.winner_of):
            yield "The choice flatters a chosen condition's validation scores. Quote its test scores."
        for names in (names for names in self._groups if names[0] not in self.winner_of):
            yield f"None of {listed(names, 4)} is chosen, as each lost a seed."

    def _metric(self, names: Sequence[str]) -> str | None:
        return common_metric(run for name in names for run in self._conditions[name])

    def _lowest(self, names: Sequence[str]) -> str | None:
        whole = [name for name in names if name in self._scores]
        metric = whole and self._metric(names)
        return min(whole, key=lambda name: fmean(self._scores[name][metric])) if metric else None

    def _edges(self, winner: str, names: Sequence[str]) -> Iterator[str]:
        settings = {name: flatten(self._conditions[name][0].condition.config.to_dict()) for name in names}
        # Other units have other defaults, such as more positions, which are no values of the grid.
        alike = [own for own in settings.values() if own["data.units"] == settings[winner]["data.units"]]
        for key, value in settings[winner].items():
            tried = {own[key] for own in alike if type(own.get(key)) in (int, float)}
            # Nothing lies below a dropout of 0, or below one layer.
            is_floor = value == 0 or (type(value) is int and value == 1)
            if len(tried) > 1 and not is_floor and value in (min(tried), max(tried)):
                yield f"{key} = {value:g} is the {'highest' if value == max(tried) else 'lowest'} tried"
