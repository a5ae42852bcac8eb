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
    while similar := list(_similar(_transcripts(kept(records)))):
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
                "Keep one of each. If they are different recordings, such as two readings of a book, run "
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


def _similar(transcripts: list[Transcript]) -> Iterator[_Likeness]:
    """Find each two transcripts that share much of the shorter one, and each that holds itself twice."""
    runs = _runs(transcripts)
    sizes = np.array([len(own) for own in runs], np.int64)
    if not sizes.any():
        return
    hashes, owner = np.concatenate(runs), np.repeat(np.arange(len(runs)), sizes)
    # Each run is matched with the last place before it where the same words were said.
    order = np.argsort(hashes, kind="stable")
    is_same = np.diff(hashes[order]) == 0
    # Within one transcript, words that come more than twice are a refrain.
    is_only_twice = ~(np.r_[False, is_same[:-1]] | np.r_[is_same[1:], False])
    is_match = is_same & (is_only_twice | (np.diff(owner[order]) != 0))
    earlier, later = order[:-1][is_match], order[1:][is_match]
    pairs = owner[earlier] * len(runs) + owner[later]
    by_pair = np.lexsort((later, pairs))
    found, starts, counts = np.unique(pairs[by_pair], return_index=True, return_counts=True)
    for pair, start, count in zip(found.tolist(), starts.tolist(), counts.tolist(), strict=True):
        if count < _FEWEST_WORDS - _RUN_WORDS:
            continue
        longer, shorter = sorted(divmod(pair, len(runs)), key=lambda number: -sizes[number])
        fewest = min(_SIMILAR_SHARE * sizes[longer] if shorter != longer else np.inf, _FEWEST_RUNS_OF_A_PART)
        if count >= (needed := max(_SIMILAR_SHARE * sizes[shorter], fewest)):
            shared = _in_order(earlier[by_pair[start : start + count]].tolist())
            if shared >= needed:
                yield _Likeness(transcripts[shorter], transcripts[longer], shared / sizes[shorter])


def _runs(transcripts: list[Transcript]) -> list[np.ndarray]:
    """A hash of each run of words. Coders differ most in punctuation and in where an utterance ends."""
    tokens = [list(chain.from_iterable(record.tokens or () for record in own)) for own in transcripts]
    words = sorted(filter(_WORD.search, set(chain.from_iterable(tokens))))
    codes = dict(
        zip(words, np.random.RandomState(0).randint(1, 2**62, len(words), np.int64).tolist(), strict=True)
    )
    runs = []
    for own in tokens:
        coded = np.fromiter(filter(None, map(codes.get, own)), np.uint64)
        hashes = coded[_RUN_WORDS - 1 :]
        for place in range(_RUN_WORDS - 1):
            hashes = hashes * np.uint64(1_000_003) + coded[place : place + len(hashes)]
        runs.append(hashes)
    return runs


def _in_order(places: list[int]) -> int:
    """The length of the longest rising subsequence. Everyday phrases recur too, but in no order."""
    ends: list[int] = []
    for place in places:
        index = bisect_left(ends, place)
        ends[index : index + 1] = [place]
    return len(ends)
