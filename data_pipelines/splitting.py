"""Training, validation and test sets: at random as in the paper, or by stretch of time, session or age."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from data_pipelines.records import SUBTITLE_LANGUAGE, Log, Options, Record, grouped, some_of
from jaxchild.data.corpus import SPLITS, fingerprint_of
from jaxchild.errors import InputError

GAP_SECONDS, STRETCH_SECONDS = 30, 300
# A second more than the gap, because a user's own feature vector may lie half a second outside its utterance.
_MARGIN = GAP_SECONDS + 1
# A stretch also ends after this many utterances, in case few of them have times.
_STRETCH_UTTERANCES = 200
_MOST_CODERS = 2  # people who may have transcribed the same recording
NEAR_HELD_OUT = f"within {GAP_SECONDS} s of held-out speech"


def assign_splits(records: Sequence[Record], options: Options) -> dict[str, str]:
    """Give each record a split, drop those that would leak held-out data, and return how it was done."""
    is_timed = any(record.start is not None for record in records)
    name = options.split or ("stretches" if is_timed else "random")
    if name == "stretches" and not is_timed:
        raise InputError("--split stretches needs times, and the input has none. Use --split session.")
    has_images = any(record.images for record in records)
    described = {"split": "random, by image" if name == "random" and has_images else name}
    if name == "stretches" and options.split is None:
        # A run that began when random was the default is recognised by this. See `as_stored`.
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
    """Put groups of records in a row, and cut the row into the three splits."""
    if name == "stretches":
        stretches = [stretch for own in _recordings(records) for stretch in _stretches(own)]
        groups = [[record] for stretch in _shuffled(stretches, options.seed) for record in stretch]
    elif name == "session":
        groups = _shuffled(_sorted_groups(records, lambda r: (r.child, r.session), "sessions"), options.seed)
    elif name == "age":
        if ageless := [record for record in records if record.age_months is None]:
            problem = f"{ageless[0].file}: {len(ageless):,} utterances have no age, which --split age needs"
            raise InputError(f"{problem}. Give their ages, or leave them out with --min-age 0.")
        groups = _sorted_groups(records, lambda record: record.age_months, "ages")
    else:  # the captions of one image stay together, and every other utterance is alone
        groups = _shuffled(list(grouped(records, lambda r: r.images or id(r)).values()), options.seed)
    if name in ("session", "age"):
        val, test = _cut_between(groups, options.split_percent)
    else:  # by shares of the groups, and test gets what rounding leaves
        val = max(len(groups) * options.split_percent[0] // 100, 1)
        test = val + len(groups) * options.split_percent[1] // 100
    for place, group in enumerate(groups):
        for record in group:
            record.split = "train" if place < val else "val" if place < test else "test"


def _shuffled(groups: list[list[Record]], seed: int) -> list[list[Record]]:
    # RandomState, because NumPy promises never to change its stream, and a split must not change.
    return [groups[index] for index in np.random.RandomState(seed).permutation(len(groups))]


def _recordings(records: Sequence[Record]) -> list[list[Record]]:
    """Group the records whose times are on one clock: those of a session, or of one linked video."""
    groups = grouped(records, lambda r: r.media or (r.child, SUBTITLE_LANGUAGE.sub("", r.session)))
    return list(groups.values())


def unlink_placeholders(records: Sequence[Record], log: Log) -> None:
    """Drop a link to a recording that a template left in many transcripts.

    It shows when three transcripts of that "recording" often have one person speaking at the same time.
    """
    for recording in _recordings([record for record in records if record.media]):
        if len({record.session for record in recording}) <= _MOST_CODERS:
            continue
        ends: dict[str, dict[str, float]] = defaultdict(dict)  # by speaker and session
        spans = [(r.start, r.end or r.start, r.speaker, r.session) for r in recording if r.start is not None]
        clashes = 0
        for start, end, speaker, session in sorted(spans):
            still_speaking = {name: time for name, time in ends[speaker].items() if time > start}
            ends[speaker] = still_speaking | {session: end}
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
    """Return the training records that are spoken within `GAP_SECONDS` of a held-out one."""
    near = []
    for recording in _recordings(records):
        spans = [(r.start, r.end or r.start, r) for r in recording if r.start is not None]
        held_out = sorted((start, end) for start, end, record in spans if record.split != "train")
        starts = [start for start, _ in held_out]
        latest_end = [-np.inf, *accumulate((end for _, end in held_out), max)]
        for start, end, record in spans:
            if record.split == "train" and latest_end[bisect_right(starts, end + _MARGIN)] >= start - _MARGIN:
                near.append(record)
    return near


def _trained_images(records: Sequence[Record]) -> set[str]:
    return {name for r in records if r.split == "train" and not r.dropped for name in r.images or ()}


def report_shared_images(records: Sequence[Record], log: Log) -> None:
    held_out = (name for record in records if record.split != "train" for name in record.images or ())
    if shared := sorted(_trained_images(records).intersection(held_out)):
        fact = f"{len(shared):,} images of validation or test are also in training"
        log.caution(f"{fact}: {some_of(shared, 3)}. --split session would keep them apart.", f"{fact}.")


def _sorted_groups(records: Sequence[Record], key: Callable[[Record], Any], kind: str) -> list[list[Record]]:
    groups = grouped(records, key)
    if len(groups) < len(SPLITS):
        raise InputError(f"A split by {kind} needs 3 or more, not {len(groups)}. Use --split random.")
    return [groups[key] for key in sorted(groups)]


def _cut_between(groups: list[list[Record]], percent: Sequence[int]) -> tuple[int, int]:
    """Return where validation and test start, nearest to their shares of the utterances. None is empty."""
    before = [0, *accumulate(map(len, groups))]

    def nearest(places: range, wanted: float) -> int:
        return min(places, key=lambda place: abs(before[place] - wanted))

    test = nearest(range(2, len(groups)), before[-1] * (100 - percent[2]) / 100)
    return nearest(range(1, test), before[test] - before[-1] * percent[1] / 100), test
