"""What is inside: how well a probe reads a word's class or feature from each layer, for new words."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from experiments.analyses.contract import Analysis, Option, Request, RunOrPlan
from experiments.results import figures
from experiments.results.findings import Findings
from experiments.results.measures import Measure, clustered
from experiments.results.page import Block, Plot, Table, interval_note, score_table
from experiments.results.tables import Rows, grouped
from experiments.results.wording import plain
from jaxchild.data.corpus import GET_MORPHOLOGY, Corpus, parse_features
from jaxchild.errors import InputError, unknown_name
from jaxchild.evaluation.probe import FOLDS, WORD_CLASS, ProbeItems, probe_answers, probe_items
from jaxchild.evaluation.word_classes import is_tagged
from jaxchild.runs.run import HELD_OUT
from jaxchild.scoring.cache import digest
from jaxchild.scoring.our_models import OurModels

_HELP = "Probe each layer for word_class, for a feature such as Number, or for all."
PROBE = Option("--probe", _HELP, str, "NAME", repeats=True)
_ALL, _MOST_SEEDS = "all", 10


def _targets(corpus: Corpus, asked: Sequence[str]) -> list[str]:
    """Refuses any that the corpus does not have. `Other` holds marks that are no feature."""
    distinct = {each for said in corpus.utterances for each in said.features or ()}
    features = sorted({name for each in distinct for name in parse_features(each)} - {"Other"})
    present = [*([WORD_CLASS] if is_tagged(corpus.utterances) else []), *features]
    for name in asked:
        if name in present or (name == _ALL and present):
            continue
        if name == WORD_CLASS or not features:
            lacking = "word classes" if name == WORD_CLASS else "morphology"
            raise InputError(f"--probe {name}: the corpus has no {lacking}. {GET_MORPHOLOGY}")
        raise unknown_name("thing to probe for", name, [*present, _ALL])
    return present if _ALL in asked else list(asked)


class Probes(Analysis):
    name, title, place, options = "probe", "What each layer holds", 52, (PROBE,)
    tables = item_tables = ("probe_items",)
    method = (
        "A linear probe (a ridge classifier) read each label from a layer's standardised state at a word, in "
        "held-out utterances. Each label had up to 200 heard word types, of up to 3 tokens. The types were "
        f"split into {FOLDS} folds, with the forms of a lemma together, and each fold was answered by a "
        "probe fitted on the others. Accuracy is the mean over labels of the mean over types. Up to "
        f"{_MOST_SEEDS} seeds were probed, trained and at their initial weights."
    )
    sources = ("Pedregosa et al. (2011), scikit-learn",)
    has_baselines, is_slow, across_conditions = False, True, True

    @classmethod
    def refusal(cls, model: RunOrPlan) -> str:
        return super().refusal(model) or ("" if model.config.train else "is for networks, which have layers")

    @classmethod
    def check(cls, run: RunOrPlan, request: Request) -> None:
        if PROBE.key in request:
            _targets(run.corpus, PROBE.of(request))

    @classmethod
    def check_before_training(cls, experiment: RunOrPlan, request: Request) -> None:
        cls.check(experiment, request)

    def applies(self) -> bool:
        return super().applies() and PROBE.key in self.request

    def prepare(self) -> None:
        corpus, longest = self.run.corpus, self.run.config.data.max_length - 2
        said = [each for split in HELD_OUT for each in corpus.split(split) if len(each.tokens) <= longest]
        said = [said[row] for row in np.flatnonzero(self.own.fits([each.tokens for each in said]))]
        self._items, asked = dict[str, ProbeItems](), PROBE.of(self.request)
        too_rare = []
        for target in _targets(corpus, asked):
            try:
                self._items[target] = probe_items(said, target, self.evaluation.heard)
            except InputError:
                too_rare.append(target)
        if too_rare:
            self.notices.skip(f"Probes for {', '.join(too_rare)}", "Too few held-out word types have them.")
        self.models += self.evaluation.untrained

    def measure(self, ensemble: OurModels) -> Iterator[Measure | Rows]:
        # A model without input embeddings has no layer 0.
        layers = range(next(ensemble.each()).embeddings() is None, ensemble.depth + 1)
        seeds = ensemble.seeds[:_MOST_SEEDS]
        is_right = {(target, layer): list[np.ndarray]() for target in self._items for layer in layers}
        for _, one in zip(seeds, ensemble.each(), strict=False):
            for (target, layer), own in is_right.items():
                items = self._items[target]
                states = one.hidden_states(items.sentences, layer=layer)[0, items.places]
                own.append(np.equal(probe_answers(states, items.labels, items.groups), items.labels))
        for (target, layer), own in is_right.items():
            measure = _by_type(ensemble, seeds, self._items[target], np.array(own))
            part = f"{plain(target)}, layer {layer}"
            metric = f"probe/{target}/layer_{layer}"
            yield (measure := measure.named(metric, f"probe for {part}", part, target=target, layer=layer))
            yield from measure.item_rows("probe_items")

    @classmethod
    def console(cls, findings: Findings) -> Iterator[Table]:
        yield score_table("Probes, on word types that they never saw.", findings.of(cls.name), "probe")

    @classmethod
    def blocks(cls, findings: Findings) -> Iterator[Block]:
        yield (
            "A probe is a linear classifier that reads a network's state at a word. It is tested only on "
            "words that it never saw, so it cannot just remember them. Layer 0 is the input embeddings. An "
            "untrained network also passes on the context, so only the gain over it was learned. That a "
            "probe can read something does not show that the network uses it. In a masked model or CBOW, the "
            "last layer sees only the context, and not the word itself."
        )
        measures = findings.of(cls.name)
        caption = "All labels weigh the same, so always giving the commonest scores chance."
        draw = partial(_draw_layers, measures=measures)
        yield Plot("probes", "probes by layer", f"{caption} {interval_note(measures)}", draw)
        yield score_table(caption, measures, "probe", {"labels": lambda each: each.meaning})


def _by_type(ensemble: OurModels, seeds: Sequence[int], items: ProbeItems, is_right: np.ndarray) -> Measure:
    """An item is a word type with one label, and its score is the share of its tokens that are right."""
    types = grouped(range(len(items.words)), lambda at: (items.words[at], items.labels[at], items.groups[at]))
    scores = np.stack([is_right[:, tokens].mean(1) for tokens in types.values()], axis=1)
    words, labels, groups = zip(*types, strict=True)
    sizes, columns = Counter(labels), {"word": words, "label": labels, "credit": scores}
    design = {"weights": 1 / np.array([sizes[label] for label in labels]), **clustered(groups, "lemmas")}
    design |= {"chance": 1 / len(sizes), "meaning": ", ".join(sorted(sizes))}
    return Measure.of(ensemble, scores, columns, seeds=seeds, test=digest(items), unit="word types", **design)


def _draw_layers(figure: figures.Figure, measures: Sequence[Measure]) -> None:
    styles = figures.looks((each.model for each in measures), linestyle="-", markersize=4)
    targets = grouped(measures, lambda each: each.key["target"])
    for axes, (target, own) in zip(figures.panels(figure, len(targets), 2.2), targets.items(), strict=True):
        for model, points in grouped(own, lambda each: each.model).items():
            layers, (mean, low, high) = [each.key["layer"] for each in points], figures.bands(points)
            axes.plot(layers, mean, linewidth=1.2, **styles[model])
            axes.fill_between(layers, low, high, color=styles[model]["color"], alpha=0.15, linewidth=0)
            axes.axhline(100 * (points[0].chance or 0), **figures.CHANCE)
        title = f"{plain(target)} ({own[0].estimate.items:,} word types)"
        axes.set(title=title, xlabel="layer", ylabel="accuracy on new words (%)", ylim=(0, 103))
        axes.locator_params(axis="x", integer=True)
    figures.add_legend(figure, styles | {"chance": figures.CHANCE})
