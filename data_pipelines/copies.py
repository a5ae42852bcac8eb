"""Transcripts that were given twice, which would put held-out speech into training."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from data_pipelines.options import Options
from data_pipelines.records import Log, Record, counted, some_of
from data_pipelines.selection import kept
from jaxchild.errors import InputError

COPY = "copy of another transcript"
# Two transcripts are compared by the runs of so many words that they share, in the same order.
_RUN_WORDS = 5
_SIMILAR_SHARE = 0.4
# Below this, two recordings can be the same by chance, as "look at the ball" can.
_FEWEST_WORDS = 20
# A song or a rhyme may be all of one short clip, and part of a longer one.
_FEWEST_RUNS_OF_A_PART = 100
# A second coder hears other words, which break the longer runs.
_SHORT_RUN_WORDS, _RECODED_SHARE, _FEWEST_SHORT_RUNS = 3, 0.3, 40
_WORD = re.compile(r"\w")

Transcript = list[Record]


class _Likeness(NamedTuple):
    shorter: Transcript
    longer: Transcript
    share: float  # of the shorter

    def __str__(self) -> str:
        if self.shorter is self.longer:
            return f"{_name(self.shorter)} holds its text twice"
        return f"{_name(self.longer)} holds {self.share:.0%} of {_name(self.shorter)}"


def remove_copies(records: Sequence[Record], options: Options, log: Log) -> None:
    """Drop exact copies of transcripts and of a database's rows, and refuse files that are near copies."""
    _drop_exact_copies(records, log)
    # Overlapping exports, and the files of UD English-CHILDES, hold some utterances twice.
    first: dict[tuple[str, str], Record] = {}
    rows = (record for record in kept(records) if record.identifier)
    if repeats := [r for r in rows if first.setdefault((r.identifier, r.text), r) is not r]:
        for record in repeats:
            record.dropped = "repeats an earlier id and text"
        log.fact(f"{counted(len(repeats), 'utterance')} repeated an earlier id and text, and counted once.")
    spare = len(kept(records)) * options.max_lost / 100
    while similar := _similar(_transcripts(kept(records))):
        named = some_of(list(map(str, similar)), 10)
        if options.keep_similar:
            log.fact("Nearly identical transcripts were kept, so held-out speech may repeat training.")
            return
        # A database may hold a recording twice, as childes-db's Snow does, with no file to take away.
        in_one_file = all(a is not b and a[0].file == b[0].file for a, b, _ in similar)
        spare -= sum(len(each.shorter) for each in similar)
        if not in_one_file or spare < 0:
            raise InputError(
                f"Some transcripts are nearly the same, so held-out speech would be trained on: {named}. "
                "Keep one of each. If it was really said again, as in two readings of a book, run "
                "`jaxchild prepare` with --keep-similar."
            )
        for record in chain.from_iterable(each.shorter for each in similar):
            record.dropped = "near copy of a longer session"
        log.caution(
            f"Sessions that repeat much of a longer one are left out: {named}.",
            f"Sessions that repeated much of a longer one were left out ({len(similar):,}).",
        )


def _drop_exact_copies(records: Sequence[Record], log: Log) -> None:
    # The shortest name is the original's, and not "NAME (1)" or "Copy of NAME".
    by_name = sorted(kept(records), key=lambda record: len(record.file))
    first_file: dict[bytes, str] = {}
    first_said: dict[Hashable, Transcript] = {}
    copies: dict[str, str] = {}
    for transcript in _transcripts(by_name):
        first = transcript[0]
        # In any order, for a spreadsheet may have been sorted.
        said = frozenset(Counter((r.tokens, r.start, r.end, r.images) for r in transcript).items())
        original = first_said.setdefault(said, transcript)
        if (file := first_file.setdefault(first.checksum, first.file)) != first.file:
            copies[first.file] = file
        elif original is not transcript and sum(len(r.tokens or ()) for r in transcript) >= _FEWEST_WORDS:
            copies[_name(transcript)] = _name(original)
        else:
            continue
        for record in transcript:
            record.dropped = COPY
    if copies:
        log.caution(
            f"Exact copies are left out: {some_of([f'{a} = {b}' for a, b in copies.items()], 3)}.",
            f"Exact copies of other transcripts were left out ({len(copies):,}).",
        )


def _transcripts(records: Sequence[Record]) -> list[Transcript]:
    groups: dict[tuple[str, str, str], Transcript] = defaultdict(list)
    for record in records:
        groups[record.file, record.child, record.session].append(record)
    return list(groups.values())


def _name(transcript: Transcript) -> str:
    file, session = transcript[0].file, transcript[0].session
    return file if session.rpartition("/")[2] == PurePath(file).stem else f"{file} (session {session})"


def _similar(transcripts: list[Transcript]) -> list[_Likeness]:
    """Find each two transcripts that are much alike, and each that holds itself twice."""
    if not transcripts:
        return []
    words = _coded(transcripts)
    found: dict[frozenset[int], _Likeness] = {}
    for each in chain(_alike(transcripts, words), _recoded(transcripts, words)):
        found.setdefault(frozenset((id(each.shorter), id(each.longer))), each)
    return list(found.values())


def _alike(transcripts: list[Transcript], words: list[np.ndarray]) -> Iterator[_Likeness]:
    runs = [_runs(own, _RUN_WORDS) for own in words]
    for one, other, earlier in _matches(runs, _FEWEST_WORDS - _RUN_WORDS):
        longer, shorter = sorted((one, other), key=lambda number: -len(runs[number]))
        fewest = min(_SIMILAR_SHARE * len(runs[longer]) if one != other else np.inf, _FEWEST_RUNS_OF_A_PART)
        needed = max(_SIMILAR_SHARE * len(runs[shorter]), fewest)
        if len(earlier) >= needed and (shared := _in_order(earlier.tolist())) >= needed:
            yield _Likeness(transcripts[shorter], transcripts[longer], shared / len(runs[shorter]))


def _recoded(transcripts: list[Transcript], words: list[np.ndarray]) -> Iterator[_Likeness]:
    """Short runs are common, so only those count that each of the two transcripts has once."""
    runs = [_runs(own, _SHORT_RUN_WORDS) for own in words]
    for one, other, earlier in _matches(runs, _FEWEST_SHORT_RUNS // 2):
        longer, shorter = sorted((one, other), key=lambda number: -len(runs[number]))
        # Transcripts that lie between the two take some of their matches.
        if one == other or len(earlier) < _RECODED_SHARE / 3 * len(runs[longer]):
            continue
        # The share must hold of both, for a book that is read again may be most of a short session.
        few, many = _said_once(runs[shorter]), _said_once(runs[longer])
        needed = max(_RECODED_SHARE * max(len(few), len(many)), _FEWEST_SHORT_RUNS)
        _, here, there = np.intersect1d(few, many, assume_unique=True, return_indices=True)
        if len(here) >= needed and (shared := _in_order(there[np.argsort(here)].tolist())) >= needed:
            yield _Likeness(transcripts[shorter], transcripts[longer], shared / len(few))


def _matches(runs: list[np.ndarray], fewest: int) -> Iterator[tuple[int, int, np.ndarray]]:
    """Match each run with its last earlier place. Yield two owners, and places in the first."""
    sizes = np.array([len(own) for own in runs], np.int64)
    if sizes.sum() < 2:
        return
    hashes, owner = np.concatenate(runs), np.repeat(np.arange(len(runs)), sizes)
    order = np.argsort(hashes, kind="stable")
    is_same = np.diff(hashes[order]) == 0
    # Within one transcript, words that come more than twice are a refrain.
    is_only_twice = ~(np.r_[False, is_same[:-1]] | np.r_[is_same[1:], False])
    is_match = is_same & (is_only_twice | (np.diff(owner[order]) != 0))
    earlier, later = order[:-1][is_match], order[1:][is_match]
    pairs = owner[earlier] * len(runs) + owner[later]
    by_pair, before = np.lexsort((later, pairs)), np.cumsum(sizes) - sizes
    found = np.stack(np.unique(pairs[by_pair], return_index=True, return_counts=True), 1)
    for pair, start, count in found[found[:, 2] >= fewest].tolist():
        (one, other), own = divmod(pair, len(runs)), by_pair[start : start + count]
        yield one, other, earlier[own] - before[one]


def _coded(transcripts: list[Transcript]) -> list[np.ndarray]:
    """Each transcript's words as numbers. Coders differ most in punctuation and in where utterances end."""
    tokens = [list(chain.from_iterable(record.tokens or () for record in own)) for own in transcripts]
    words = sorted(filter(_WORD.search, set(chain.from_iterable(tokens))))
    drawn = np.random.RandomState(0).randint(1, 2**62, len(words), np.int64).tolist()
    codes = dict(zip(words, drawn, strict=True))
    return [np.fromiter(filter(None, map(codes.get, own)), np.uint64) for own in tokens]


def _runs(coded: np.ndarray, length: int) -> np.ndarray:
    """A hash of each run of so many numbers."""
    hashes = coded[length - 1 :]
    for place in range(length - 1):
        hashes = hashes * np.uint64(1_000_003) + coded[place : place + len(hashes)]
    return hashes


def _said_once(runs: np.ndarray) -> np.ndarray:
    _, places, counts = np.unique(runs, return_index=True, return_counts=True)
    return runs[np.sort(places[counts == 1])]


def _in_order(places: list[int]) -> int:
    """The length of the longest rising subsequence. Everyday phrases recur too, but in no order."""
    ends: list[int] = []
    for place in places:
        index = bisect_left(ends, place)
        ends[index : index + 1] = [place]
    return len(ends)
