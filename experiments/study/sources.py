"""Open each condition's corpus once, and make a condition for each child where the file asks for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from experiments.inputs import corpus_for, features_for
from experiments.study.spec import Condition
from jaxchild.config import Config
from jaxchild.data.corpus import Corpus, as_stored
from jaxchild.data.features import FOLDER, UNFINISHED_FOLDER, UNTRAINED, Features
from jaxchild.data.subsets import children_of
from jaxchild.errors import InputError


@dataclass(frozen=True)
class Source:
    """A condition, and the whole corpus from which it takes its input."""

    condition: Condition
    corpus: Corpus
    features: Features | None


def sources_of(
    condition: Condition,
    data: Sequence[str | Corpus],
    opened: dict[object, Corpus],
    notices: list[str],
    stored: Sequence[Path],
) -> list[Source]:
    config, keys = condition.config, condition.keys
    is_generated = config.architecture.generates_data
    paths: Sequence[str | Corpus | None] = (
        [keys.corpus] if keys.corpus or keys.task or is_generated or not data else data
    )
    if len(paths) > 1 and not keys.each_child:
        raise InputError("It takes one corpus, and --data was given more than once.")
    found = []
    for path in paths:
        if isinstance(path, Corpus):
            if config.architecture.needs_images:
                raise InputError("It needs images. Give its data as the path of a corpus with features.")
            source = Source(condition, path, None)
        elif keys.needs_features and _lacks_untrained_features(config, path):
            why = (
                f"`jaxchild features {path} --untrained` makes its features"
                if path
                else "the demo's image network is untrained already"
            )
            notices.append(f"'{condition.name}' is left out: {why}.")
            return []
        elif keys.needs_features and path and not _may_have_features(Path(path)):
            notices.append(
                f"'{condition.name}' is left out: {path} has no image features. `jaxchild features` makes "
                "them."
            )
            return []
        else:
            limit = config.architecture.input_limit(config.model) if path or keys.task else None
            key = (
                (path, keys.task, config.objective, config.data, limit) if is_generated or keys.task else path
            )
            if key not in opened:
                corpus = as_stored(corpus_for(config, path, keys.task), *stored)
                opened[key] = _with_children_and_ages(corpus) if key is None else corpus
            source = Source(condition, opened[key], features_for(config, path, opened[key]))
        found += _by_child(source) if keys.each_child else [source]
    if keys.each_child and len(found) < 2:
        raise InputError("It compares children, and the data has one. Give --data once for each child.")
    return found


def _lacks_untrained_features(config: Config, path: str | None) -> bool:
    return config.architecture.wants_untrained_features(config.model) and not (
        path and Path(path, UNTRAINED).exists()
    )


def _may_have_features(path: Path) -> bool:
    marks = (FOLDER, UNFINISHED_FOLDER, "dataset_info.json", "*/*/dataset_info.json")
    return any(any(path.glob(mark)) for mark in marks)


def _with_children_and_ages(demo: Corpus) -> Corpus:
    """The demo corpus with made-up ones, so that every shipped study can be tried without data."""
    places = [row / len(demo.utterances) for row in range(len(demo.utterances))]
    utterances = (
        replace(each, child="demo A" if place < 0.5 else "demo B", age_months=18 + 12 * place)
        for each, place in zip(demo.utterances, places, strict=True)
    )
    return replace(demo, utterances=tuple(utterances))


def _by_child(source: Source) -> list[Source]:
    corpus, condition = source.corpus, source.condition
    children: Sequence[str | None] = children_of(each.child for each in corpus.utterances)
    sources = []
    for child in children if len(children) > 1 else [None]:
        label = child or corpus.name
        own = replace(
            condition,
            name=f"{condition.name} {label}",
            keys=replace(condition.keys, child=child),
            factors={**condition.factors, "child": label},
        )
        sources.append(replace(source, condition=own))
    return sources
