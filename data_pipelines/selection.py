"""Which utterances a corpus keeps. The others stay in the list, each with the reason it was dropped."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import chain, compress
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from data_pipelines.readers.speakers import PARENTS, TARGET_CHILD, UNNAMED_ADULT, VAGUE_ROLES
from data_pipelines.records import DAMAGED, FEW_UTTERANCES, Log, Options, Record, counted, grouped, some_of
from data_pipelines.tagging import is_word
from jaxchild.data.subsets import checked_names, heard_by, name_key, within_ages, within_budget
from jaxchild.data.tokenizer import UNKNOWN
from jaxchild.errors import InputError

NO_LABEL = "unlabelled"

# Near copies are found by their runs of 5 words: at least 40% of them are shared, in the same order.
_RUN_WORDS = 5
_SIMILAR_SHARE = 0.4
# With fewer words, two recordings can be the same by chance: "look at the ball".
_FEWEST_WORDS = 20
# To count as part of a longer transcript, a short one must share this many runs. Fewer may be just a song.
_FEWEST_RUNS_OF_A_PART = 100
# A second transcriber hears some words differently, which breaks long runs. So runs of 3 are compared too.
_SHORT_RUN_WORDS, _RECODED_SHARE, _FEWEST_SHORT_RUNS = 3, 0.3, 40
_WORD = re.compile(r"\w")

_Transcript = list[Record]


class _Likeness(NamedTuple):
    shorter: _Transcript
    longer: _Transcript
    share: float  # how much of the shorter is in the longer

    def __str__(self) -> str:
        if self.shorter is self.longer:
            return f"{_transcript_name(self.shorter)} holds its text twice"
        return f"{_transcript_name(self.longer)} holds {self.share:.0%} of {_transcript_name(self.shorter)}"


def kept(records: Sequence[Record]) -> list[Record]:
    return [record for record in records if record.dropped is None]


def select(records: Sequence[Record], options: Options, log: Log) -> None:
    """Drop the records of other speakers, children and ages than the options ask for."""
    wanted = _named_speakers(records, options.speakers) if options.speakers else _usual_speakers(records, log)
    for record in records:
        # A row too damaged to show its speaker is counted as damaged.
        if not wanted(record) and (record.speaker or record.dropped is None):
            record.dropped = "speaker not selected"
    if options.children:
        if not any(children := [record.child for record in records]):
            raise InputError("The input does not say which child it is about. Leave out --child.")
        for record in compress(records, ~heard_by(children, options.children)):
            record.dropped = record.dropped or "another child's input"
    if options.min_age is not None or options.max_age is not None:
        ages = [record.age_months for record in kept(records)]
        if set(ages) == {None}:
            raise InputError("The input gives no ages. Leave out --min-age and --max-age.")
        for record in compress(kept(records), ~within_ages(ages, options.min_age, options.max_age)):
            record.dropped = "age unknown" if record.age_months is None else "outside the age range"


def drop_wordless(records: Sequence[Record]) -> None:
    for record in kept(records):
        tokens = record.tokens or ()
        # Input that is already split keeps its wordless utterances, as published results counted them.
        if not tokens or (record.split is None and not any(map(is_word, tokens))):
            record.dropped = "only unintelligible speech" if UNKNOWN in tokens else "no words"


def check_damage(records: Sequence[Record], options: Options, log: Log) -> None:
    """Record how many of the wanted utterances were too damaged to read, and refuse to lose too many."""
    if not (lost := [record for record in records if record.dropped == DAMAGED]):
        return
    total = len(lost) + len(kept(records))
    fact = f"{len(lost):,} of {counted(total, 'utterance')} could not be read"
    if len(lost) > max(FEW_UTTERANCES, total * options.max_lost / 100):
        place = f"{lost[0].file}:{lost[0].line or ''}"
        first = next((message for message in log.damage if message.startswith(place)), place)
        raise InputError(f"{options.too_much_lost(fact)} The first is {first}")
    log.fact(f"{fact}, and the corpus lacks them.")


def apply_budget(records: Sequence[Record], options: Options, log: Log) -> None:
    """Keep a random sample of whole utterances. With one seed, a larger budget includes a smaller one."""
    if options.max_tokens is None:
        return
    candidates = kept(records)
    lengths = [len(record.tokens or ()) for record in candidates]
    # The seed differs from the split's, so that the sample and the split are independent.
    inside = within_budget(lengths, options.max_tokens, (options.seed + 1) % 2**32)
    for record in compress(candidates, ~inside):
        record.dropped = "over the token budget"
    if (spent := sum(lengths)) < options.max_tokens:
        log.caution(f"There are only {spent:,} tokens, fewer than --max-tokens {options.max_tokens:,}.")


def _usual_speakers(records: Sequence[Record], log: Log) -> Callable[[Record], bool]:
    """Choose the parents or, if the input names none, every speaker who may be one."""
    labelled = [r for r in records if not r.keep_by_default and (r.speaker or r.words)]
    roles: tuple[str, ...] = PARENTS
    if labelled and not any(record.role in PARENTS for record in labelled):
        roles = ("", UNNAMED_ADULT)
        possible = sorted({record.speaker or NO_LABEL for record in labelled if record.role in roles})
        if possible:
            log.caution(
                "The input does not say who is a parent, so these speakers are kept: "
                f"{some_of(possible)}. Choose with --speakers.",
                f"The transcripts do not say who is a parent, so the speech of {some_of(possible)} was kept. "
                "It may include the child's own.",
            )
        elif not any(record.keep_by_default for record in records):
            present = sorted({f"{record.speaker} ({record.role})" for record in labelled})
            raise InputError(f"No speaker is a parent. Choose --speakers from: {some_of(present, 20)}.")
    elif unsure := sorted({record.speaker or NO_LABEL for record in labelled if not record.role}):
        log.caution(
            f"These speakers have no known role and are left out: {some_of(unsure)}. "
            "Add one with --speakers parents,NAME.",
            f"Speakers of unknown role were left out: {some_of(unsure)}.",
        )
    if roles == PARENTS:
        _report_lost_sessions(labelled, log)
    return lambda record: record.keep_by_default or record.role in roles


def _report_lost_sessions(records: Sequence[Record], log: Log) -> None:
    """Warn of sessions that are left out although a speaker, such as a recogniser's PAR0, may be a parent."""
    heard = {(record.file, record.session) for record in records if record.role in PARENTS}
    lost = [r for r in records if r.role in VAGUE_ROLES and (r.file, r.session) not in heard]
    if lost:
        speakers, sessions = sorted({r.speaker for r in lost}), sorted({r.session for r in lost})
        log.caution(
            f"These sessions do not say who is a parent, and are left out: {some_of(sessions)}. "
            f"Their speakers are {some_of(speakers)}. Add one with --speakers parents,{speakers[0]}.",
            f"{counted(len(sessions), 'session')} did not say who is a parent, and the corpus lacks them.",
        )


def _named_speakers(records: Sequence[Record], names: Sequence[str]) -> Callable[[Record], bool]:
    pairs = {(record.speaker or NO_LABEL, record.role) for record in records}
    known = {name for pair in pairs for name in pair if name} | {"parents", "all", *PARENTS, TARGET_CHILD}
    wanted = checked_names("speaker or role", names, known)
    if "parents" in wanted:
        wanted |= set(map(name_key, PARENTS))
    chosen = {pair for pair in pairs if wanted & set(map(name_key, pair))}
    if "all" in wanted:
        chosen |= {(speaker, role) for speaker, role in pairs if role != TARGET_CHILD}
    return lambda record: (record.speaker or NO_LABEL, record.role) in chosen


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
    while similar := _near_copies(_transcripts(kept(records))):
        named = some_of(list(map(str, similar)), 10)
        if options.keep_similar:
            log.fact("Nearly identical transcripts were kept, so held-out speech may repeat training.")
            return
        # The user cannot remove a session that one file holds twice (childes-db's Snow), so it is dropped.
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
    # The file with the shortest name is kept, rather than "NAME (1)" or "Copy of NAME".
    by_name = sorted(kept(records), key=lambda record: len(record.file))
    first_file: dict[bytes, str] = {}
    first_said: dict[Hashable, _Transcript] = {}
    copies: dict[str, str] = {}
    for transcript in _transcripts(by_name):
        first = transcript[0]
        # Order is ignored, because a spreadsheet may have been sorted.
        said = frozenset(Counter((r.tokens, r.start, r.end, r.images) for r in transcript).items())
        original = first_said.setdefault(said, transcript)
        if (file := first_file.setdefault(first.checksum, first.file)) != first.file:
            copies[first.file] = file
        elif original is not transcript and sum(len(r.tokens or ()) for r in transcript) >= _FEWEST_WORDS:
            copies[_transcript_name(transcript)] = _transcript_name(original)
        else:
            continue
        for record in transcript:
            record.dropped = "copy of another transcript"
    if copies:
        log.caution(
            f"Exact copies are left out: {some_of([f'{a} = {b}' for a, b in copies.items()], 3)}.",
            f"Exact copies of other transcripts were left out ({len(copies):,}).",
        )


def _transcripts(records: Sequence[Record]) -> list[_Transcript]:
    return list(grouped(records, lambda record: (record.file, record.child, record.session)).values())


def _transcript_name(transcript: _Transcript) -> str:
    file, session = transcript[0].file, transcript[0].session
    return file if session.rpartition("/")[2] == PurePath(file).stem else f"{file} (session {session})"


def _near_copies(transcripts: list[_Transcript]) -> list[_Likeness]:
    """Find the pairs of transcripts that are nearly the same, and any transcript that repeats itself."""
    # Each transcript becomes one row of numbers, without the punctuation, on which transcribers differ.
    tokens = [list(chain.from_iterable(record.tokens or () for record in own)) for own in transcripts]
    known = sorted(filter(_WORD.search, set(chain.from_iterable(tokens))))
    drawn = np.random.RandomState(0).randint(1, 2**62, len(known), np.int64).tolist()
    codes = dict(zip(known, drawn, strict=True))
    words = [np.fromiter(filter(None, map(codes.get, own)), np.uint64) for own in tokens]
    found: dict[frozenset[int], _Likeness] = {}
    for each in chain(_alike_by_long_runs(transcripts, words), _alike_by_short_runs(transcripts, words)):
        found.setdefault(frozenset((id(each.shorter), id(each.longer))), each)
    return list(found.values())


def _alike_by_long_runs(transcripts: list[_Transcript], words: list[np.ndarray]) -> Iterator[_Likeness]:
    runs = [_hashed_runs(own, _RUN_WORDS) for own in words]
    for longer, shorter, earlier in _matches(runs, _FEWEST_WORDS - _RUN_WORDS):
        of_the_longer = np.inf if longer == shorter else _SIMILAR_SHARE * len(runs[longer])
        fewest = min(of_the_longer, _FEWEST_RUNS_OF_A_PART)
        needed = max(_SIMILAR_SHARE * len(runs[shorter]), fewest)
        if len(earlier) >= needed and (shared := _count_in_order(earlier.tolist())) >= needed:
            yield _Likeness(transcripts[shorter], transcripts[longer], shared / len(runs[shorter]))


def _alike_by_short_runs(transcripts: list[_Transcript], words: list[np.ndarray]) -> Iterator[_Likeness]:
    """Short runs recur in any speech, so this counts only the runs that occur once in each transcript."""
    runs = [_hashed_runs(own, _SHORT_RUN_WORDS) for own in words]
    for longer, shorter, earlier in _matches(runs, _FEWEST_SHORT_RUNS // 2):
        # A loose first test, as `_matches` credits some shared runs to other transcripts that also have them.
        if longer == shorter or len(earlier) < _RECODED_SHARE / 3 * len(runs[longer]):
            continue
        # The share must be reached in both, because a book that is read again may be most of a short session.
        few, many = _said_once(runs[shorter]), _said_once(runs[longer])
        needed = max(_RECODED_SHARE * max(len(few), len(many)), _FEWEST_SHORT_RUNS)
        _, here, there = np.intersect1d(few, many, assume_unique=True, return_indices=True)
        if len(here) >= needed and (shared := _count_in_order(there[np.argsort(here)].tolist())) >= needed:
            yield _Likeness(transcripts[shorter], transcripts[longer], shared / len(few))


def _matches(runs: list[np.ndarray], fewest: int) -> Iterator[tuple[int, int, np.ndarray]]:
    """Match each run with its previous occurrence, in any transcript.

    For two transcripts with `fewest` matches, yield the longer, the shorter, and the places in the earlier.
    """
    sizes = np.array([len(own) for own in runs], np.int64)
    if sizes.sum() < 2:
        return
    hashes, owner = np.concatenate(runs), np.repeat(np.arange(len(runs)), sizes)
    order = np.argsort(hashes, kind="stable")
    is_same = np.diff(hashes[order]) == 0
    # A run that one transcript has more than twice is a refrain, and not a sign of copying.
    is_only_twice = ~(np.r_[False, is_same[:-1]] | np.r_[is_same[1:], False])
    is_match = is_same & (is_only_twice | (np.diff(owner[order]) != 0))
    earlier, later = order[:-1][is_match], order[1:][is_match]
    pairs = owner[earlier] * len(runs) + owner[later]
    by_pair, before = np.lexsort((later, pairs)), np.cumsum(sizes) - sizes
    found = np.stack(np.unique(pairs[by_pair], return_index=True, return_counts=True), 1)
    for pair, start, count in found[found[:, 2] >= fewest].tolist():
        (one, other), own = divmod(pair, len(runs)), by_pair[start : start + count]
        longer, shorter = (one, other) if sizes[one] >= sizes[other] else (other, one)
        yield longer, shorter, earlier[own] - before[one]


def _hashed_runs(coded: np.ndarray, length: int) -> np.ndarray:
    """Return a hash of each run of `length` words."""
    hashes = coded[length - 1 :]
    for place in range(length - 1):
        hashes = hashes * np.uint64(1_000_003) + coded[place : place + len(hashes)]
    return hashes


def _said_once(runs: np.ndarray) -> np.ndarray:
    _, places, counts = np.unique(runs, return_index=True, return_counts=True)
    return runs[np.sort(places[counts == 1])]


def _count_in_order(places: list[int]) -> int:
    """Return the length of the longest rising subsequence. Everyday phrases match too, but not in order."""
    ends: list[int] = []
    for place in places:
        index = bisect_left(ends, place)
        ends[index : index + 1] = [place]
    return len(ends)
