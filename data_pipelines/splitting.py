"""Training, validation and test sets: at random as in the paper, by session, or by age."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from data_pipelines.options import Options
from data_pipelines.records import Log, Record, some_of
from jaxchild.data.corpus import SPLITS
from jaxchild.errors import InputError

Item = TypeVar("Item")


def shuffled(items: Sequence[Item], seed: int) -> list[Item]:
    # RandomState, because NumPy promises never to change its stream, and a split must not change.
    return [items[index] for index in np.random.RandomState(seed).permutation(len(items))]


def assign_splits(records: Sequence[Record], options: Options) -> None:
    if options.split == "session":
        sessions = _groups(records, [(record.child, record.session) for record in records], "sessions")
        parts = _cut_between(shuffled(sessions, options.seed), options.split_percent)
    elif options.split == "age":
        if ageless := [record for record in records if record.age_months is None]:
            raise InputError(
                f"{ageless[0].file}: {len(ageless):,} utterances have no age, which --split age needs. "
                "Give their ages, or leave them out with --min-age 0."
            )
        parts = _cut_between(_groups(records, [r.age_months for r in records], "ages"), options.split_percent)
    else:
        order = shuffled(_by_image(records), options.seed)
        train, val = (len(order) * percent // 100 for percent in options.split_percent[:2])
        train = max(train, 1)
        runs = (order[:train], order[train : train + val], order[train + val :])
        parts = [[record for group in run for record in group] for run in runs]
    for name, part in zip(SPLITS, parts, strict=True):
        for record in part:
            record.split = name


def _by_image(records: Sequence[Record]) -> list[list[Record]]:
    """The captions of one image together, and every other utterance alone."""
    groups: dict[Hashable, list[Record]] = defaultdict(list)
    for number, record in enumerate(records):
        groups[record.images or number].append(record)
    return list(groups.values())


def report_shared_images(records: Sequence[Record], log: Log) -> None:
    trained = {name for record in records if record.split == "train" for name in record.images or ()}
    held_out = (name for record in records if record.split != "train" for name in record.images or ())
    if shared := sorted(trained.intersection(held_out)):
        log.cautions.append(
            f"{len(shared):,} images of validation or test are also in training: {some_of(shared, 3)}. "
            "The default split keeps an image's captions together."
        )


def _groups(records: Sequence[Record], keys: Sequence[Hashable], kind: str) -> list[list[Record]]:
    groups: dict[Any, list[Record]] = defaultdict(list)
    for key, record in zip(keys, records, strict=True):
        groups[key].append(record)
    if len(groups) < len(SPLITS):
        raise InputError(
            f"A split by {kind} needs 3 or more, and there are {len(groups)}. Use --split random."
        )
    return [groups[key] for key in sorted(groups)]


def _cut_between(groups: list[list[Record]], percent: Sequence[int]) -> list[list[Record]]:
    """Three runs of whole groups, none empty, as near the wanted shares of utterances as the order allows."""
    before = [0, *accumulate(map(len, groups))]

    def nearest(places: range, wanted: float) -> int:
        return min(places, key=lambda place: abs(before[place] - wanted))

    second = nearest(range(2, len(groups)), before[-1] * (100 - percent[2]) / 100)
    first = nearest(range(1, second), before[second] - before[-1] * percent[1] / 100)
    runs = (groups[:first], groups[first:second], groups[second:])
    return [[record for group in run for record in group] for run in runs]
