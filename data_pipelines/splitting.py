"""Training, validation and test sets: at random as in the paper, or by stretch of time, session or age."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from data_pipelines.options import Options
from data_pipelines.records import SUBTITLE_LANGUAGE, Log, Record, some_of
from jaxchild.data.corpus import SPLITS, fingerprint_of
from jaxchild.errors import InputError

Item = TypeVar("Item")

GAP_SECONDS, STRETCH_SECONDS = 30, 300
# A user's own feature vector may lie half a second outside its utterance.
_MARGIN = GAP_SECONDS + 1
# This ends a stretch where times are few or absent.
_STRETCH_UTTERANCES = 200
_MOST_CODERS = 2
NEAR_HELD_OUT = f"within {GAP_SECONDS} s of held-out speech"


def shuffled(items: Sequence[Item], seed: int) -> list[Item]:
    # RandomState, because NumPy promises never to change its stream, and a split must not change.
    return [items[index] for index in np.random.RandomState(seed).permutation(len(items))]


def assign_splits(records: Sequence[Record], options: Options) -> dict[str, str]:
    """Split the records, drop those that would join training to a held-out split, and say how it was done."""
    is_timed = any(record.start is not None for record in records)
    name = options.split or ("stretches" if is_timed else "random")
    if name == "stretches" and not is_timed:
        raise InputError("--split stretches needs times, and the input has none. Use --split session.")
    has_images = any(record.images for record in records)
    described = {"split": "random, by image" if name == "random" and has_images else name}
    if name == "stretches" and options.split is None:
        _assign(records, "random", options)
        split_at_random = ((record.split or "", record.tokens or (), None) for record in records)
        described["random_split_fingerprint"] = fingerprint_of(split_at_random)
    _assign(records, name, options)
    if options.split == "random":
        return described
    near = _near_held_out(records) if is_timed else []
    sizes = Counter(record.split for record in records)
    if name == "stretches" and (len(sizes) < len(SPLITS) or 2 * len(near) > sizes["train"]):
        # The recordings are too short to hold any part out. The empty splits are then reported.
        for record in records:
            record.split = "train"
        return described
    for record in near:
        record.dropped = NEAR_HELD_OUT
    trained = _trained_images(records)
    for record in records:
        if record.split != "train" and not trained.isdisjoint(record.images or ()):
            record.dropped = "held out, with an image that is in training"
    return described


def _assign(records: Sequence[Record], name: str, options: Options) -> None:
    if name == "stretches":
        stretches = [stretch for own in _recordings(records) for stretch in _stretches(own)]
        in_order = [[record] for stretch in shuffled(stretches, options.seed) for record in stretch]
        parts = _cut_at_shares(in_order, options.split_percent)
    elif name == "session":
        sessions = _groups(records, [(record.child, record.session) for record in records], "sessions")
        parts = _cut_between(shuffled(sessions, options.seed), options.split_percent)
    elif name == "age":
        if ageless := [record for record in records if record.age_months is None]:
            raise InputError(
                f"{ageless[0].file}: {len(ageless):,} utterances have no age, which --split age needs. "
                "Give their ages, or leave them out with --min-age 0."
            )
        parts = _cut_between(_groups(records, [r.age_months for r in records], "ages"), options.split_percent)
    else:
        parts = _cut_at_shares(shuffled(_by_image(records), options.seed), options.split_percent)
    for split, part in zip(SPLITS, parts, strict=True):
        for record in part:
            record.split = split


def _recordings(records: Sequence[Record]) -> list[list[Record]]:
    """The records that share a clock. Two transcripts may link one video."""
    groups: dict[Hashable, list[Record]] = defaultdict(list)
    for record in records:
        groups[record.media or (record.child, SUBTITLE_LANGUAGE.sub("", record.session))].append(record)
    return list(groups.values())


def unlink_placeholders(records: Sequence[Record], log: Log) -> None:
    """Forget a link that a template left in many transcripts. No one says three things at once."""
    for recording in _recordings([record for record in records if record.media]):
        if len({record.session for record in recording}) <= _MOST_CODERS:
            continue
        ends: dict[str, dict[str, float]] = defaultdict(dict)  # by speaker and session
        spans = sorted(
            (r.start, r.end or r.start, r.speaker, r.session) for r in recording if r.start is not None
        )
        clashes = 0
        for start, end, speaker, session in spans:
            ends[speaker] = {name: time for name, time in ends[speaker].items() if time > start} | {
                session: end
            }
            clashes += bool(speaker) and len(ends[speaker]) > _MOST_CODERS
        if 10 * clashes > len(spans):
            log.fact(
                "Transcripts that link one recording have different speech at the same times, "
                "so each was taken for a recording of its own."
            )
            for record in recording:
                record.media = ""


def _stretches(recording: list[Record]) -> list[list[Record]]:
    """Cut a recording, in order of time. An utterance without a time goes with the one before it."""
    time = next((record.start for record in recording if record.start is not None), 0.0)
    timed = [(time := time if record.start is None else record.start, record) for record in recording]
    stretches: list[list[Record]] = []
    end = -np.inf
    for time, record in sorted(timed, key=lambda pair: pair[0]):
        if time >= end or len(stretches[-1]) == _STRETCH_UTTERANCES:
            stretches.append([])
            end = time + STRETCH_SECONDS
        stretches[-1].append(record)
    return stretches


def _near_held_out(records: Sequence[Record]) -> list[Record]:
    """The training records whose span of time comes within the gap of a held-out one's."""
    near = []
    for recording in _recordings(records):
        spans = [(r.start, r.end or r.start, r) for r in recording if r.start is not None]
        held_out = sorted((start, end) for start, end, record in spans if record.split != "train")
        starts = [start for start, _ in held_out]
        latest_end = [-np.inf, *accumulate((end for _, end in held_out), max)]
        near += [
            record
            for start, end, record in spans
            if record.split == "train" and latest_end[bisect_right(starts, end + _MARGIN)] >= start - _MARGIN
        ]
    return near


def _trained_images(records: Sequence[Record]) -> set[str]:
    return {name for r in records if r.split == "train" and not r.dropped for name in r.images or ()}


def _by_image(records: Sequence[Record]) -> list[list[Record]]:
    """The captions of one image together, and every other utterance alone."""
    groups: dict[Hashable, list[Record]] = defaultdict(list)
    for number, record in enumerate(records):
        groups[record.images or number].append(record)
    return list(groups.values())


def report_shared_images(records: Sequence[Record], log: Log) -> None:
    held_out = (name for record in records if record.split != "train" for name in record.images or ())
    if shared := sorted(_trained_images(records).intersection(held_out)):
        fact = f"{len(shared):,} images of validation or test are also in training"
        log.caution(f"{fact}: {some_of(shared, 3)}. --split session would keep them apart.", f"{fact}.")


def _groups(records: Sequence[Record], keys: Sequence[Hashable], kind: str) -> list[list[Record]]:
    groups: dict[Any, list[Record]] = defaultdict(list)
    for key, record in zip(keys, records, strict=True):
        groups[key].append(record)
    if len(groups) < len(SPLITS):
        raise InputError(
            f"A split by {kind} needs 3 or more, and there are {len(groups)}. Use --split random."
        )
    return [groups[key] for key in sorted(groups)]


def _cut_at_shares(groups: list[list[Record]], percent: Sequence[int]) -> list[list[Record]]:
    """Three runs of groups, with these shares of the groups. Training and validation are rounded down."""
    train, val = (len(groups) * share // 100 for share in percent[:2])
    train = max(train, 1)
    runs = (groups[:train], groups[train : train + val], groups[train + val :])
    return [[record for group in run for record in group] for run in runs]


def _cut_between(groups: list[list[Record]], percent: Sequence[int]) -> list[list[Record]]:
    """Three runs of whole groups, none empty, as near the wanted shares of utterances as the order allows."""
    before = [0, *accumulate(map(len, groups))]

    def nearest(places: range, wanted: float) -> int:
        return min(places, key=lambda place: abs(before[place] - wanted))

    second = nearest(range(2, len(groups)), before[-1] * (100 - percent[2]) / 100)
    first = nearest(range(1, second), before[second] - before[-1] * percent[1] / 100)
    runs = (groups[:first], groups[first:second], groups[second:])
    return [[record for group in run for record in group] for run in runs]
