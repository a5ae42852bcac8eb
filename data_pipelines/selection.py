"""Which utterances a corpus keeps. The others stay in the list, each with the reason it was dropped."""

from collections.abc import Callable, Sequence
from itertools import compress

from data_pipelines.options import FEW_UTTERANCES, Options, too_much_lost
from data_pipelines.records import DAMAGED, UNKNOWN, Log, Record, counted, some_of
from data_pipelines.roles import PARENTS, TARGET_CHILD, UNNAMED_ADULT, VAGUE_ROLES
from data_pipelines.word_classes import is_word
from jaxchild.data.subsets import checked_names, heard_by, name_key, within_ages, within_budget
from jaxchild.errors import InputError

NO_LABEL = "unlabelled"
OTHER_SPEAKER = "speaker not selected"


def kept(records: Sequence[Record]) -> list[Record]:
    return [record for record in records if record.dropped is None]


def select(records: Sequence[Record], options: Options, log: Log) -> None:
    wanted = _named_speakers(records, options.speakers) if options.speakers else _usual_speakers(records, log)
    for record in records:
        # A row too damaged to show its speaker is counted as damaged.
        if not wanted(record) and (record.speaker or record.dropped is None):
            record.dropped = OTHER_SPEAKER
    if options.children:
        _select_children(records, options.children)
    if options.min_age is not None or options.max_age is not None:
        _select_ages(records, options.min_age or 0, options.max_age)


def drop_wordless(records: Sequence[Record]) -> None:
    for record in kept(records):
        tokens = record.tokens or ()
        # What others tokenised and split is the fixed input of published results, and stays whole.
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
        raise InputError(f"{fact}, {too_much_lost(options)} The first is {first}")
    log.fact(f"{fact}, and the corpus lacks them.")


def apply_budget(records: Sequence[Record], options: Options, log: Log) -> None:
    """Keep a random sample of whole utterances. With one seed, a larger budget includes a smaller one."""
    if options.max_tokens is None:
        return
    candidates = kept(records)
    lengths = [len(record.tokens or ()) for record in candidates]
    # Another order than the split's, or a small sample would be drawn from one end of that.
    inside = within_budget(lengths, options.max_tokens, (options.seed + 1) % 2**32)
    for record in compress(candidates, ~inside):
        record.dropped = "over the token budget"
    if (spent := sum(lengths)) < options.max_tokens:
        log.cautions.append(
            f"There are only {spent:,} tokens, fewer than --max-tokens {options.max_tokens:,}."
        )


def _usual_speakers(records: Sequence[Record], log: Log) -> Callable[[Record], bool]:
    labelled = [
        record for record in records if not record.keep_by_default and (record.speaker or record.words)
    ]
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
            raise InputError(
                f"No speaker is a mother or a father. Choose --speakers from: {some_of(present, 20)}."
            )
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
    """Caution of sessions whose speakers, such as a recogniser's PAR0, may well include a parent."""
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
    chosen = {
        (speaker, role)
        for speaker, role in pairs
        if wanted & {name_key(speaker), name_key(role)} or ("all" in wanted and role != TARGET_CHILD)
    }
    return lambda record: (record.speaker or NO_LABEL, record.role) in chosen


def _select_children(records: Sequence[Record], names: Sequence[str]) -> None:
    if not any(record.child for record in records):
        raise InputError("The input does not say which child it is about. Leave out --child.")
    for record in compress(records, ~heard_by([record.child for record in records], names)):
        record.dropped = record.dropped or "another child's input"


def _select_ages(records: Sequence[Record], youngest: float, oldest: float | None) -> None:
    candidates = kept(records)
    ages = [record.age_months for record in candidates]
    if set(ages) == {None}:
        raise InputError("The input gives no ages. Leave out --min-age and --max-age.")
    for record in compress(candidates, ~within_ages(ages, youngest, oldest)):
        record.dropped = "age unknown" if record.age_months is None else "outside the age range"
