"""CHAT, the format of CHILDES.

pylangacq is not used: it either refuses real transcripts or is silent about damage, and names no lines.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from data_pipelines.ages import chat_age, file_name_age
from data_pipelines.options import Options
from data_pipelines.readers.chat_line import TERMINATORS, spoken_words, take_times
from data_pipelines.readers.chat_mor import tags_by_word, uses_ud_style
from data_pipelines.records import DAMAGED, LineError, Log, Record
from data_pipelines.roles import TARGET_CHILD, declared_role, role_of_label
from data_pipelines.sources import SourceFile
from jaxchild.data.text import MAX_LINE_CHARACTERS, numbered_lines
from jaxchild.errors import InputError

_TIER = re.compile(r"([*%][^\s:]+) ?:\s*(.*)|(@[^:]*):?\s*(.*)", re.DOTALL)
_INDENTED_TIER = re.compile(r"\s+(?:\*[\w-]+:\s|%[a-z]+:\s|@[A-Z])")


@dataclass(slots=True)
class _Tier:
    line: int
    label: str
    text: str


@dataclass
class _Headers:
    roles: dict[str, str] = field(default_factory=dict)
    child: str = ""
    child_facts: tuple[str, ...] = ()
    age_months: float | None = None
    language: str = ""


def read_chat(file: SourceFile, text: str, options: Options, log: Log) -> Iterator[Record]:
    tiers, strays = _tiers(text, file.name)
    if not any(tier.label[0] == "*" for tier in tiers):
        return
    for line in strays:
        problem = "the line starts with none of @, *, % or a tab."
        log.damaged(file.name, line, problem, "It is left out.")
    # Transcripts that were joined into one file each keep their own headers.
    starts = [0, *[i for i, tier in enumerate(tiers) if tier.label == "@begin"][1:], len(tiers)]
    for number in range(len(starts) - 1):
        session = f"{file.session}#{number + 1}" if number else file.session
        yield from _read_transcript(tiers[starts[number] : starts[number + 1]], file, session, log)


def _tiers(text: str, name: str) -> tuple[list[_Tier], list[int]]:
    """Tiers with their continuation lines joined, and the numbers of lines that belong to none."""
    tiers: list[_Tier] = []
    strays = []
    for number, line in numbered_lines(text, name):
        if not (stripped := line.strip()):
            continue
        if line[0].isspace() and tiers and not _INDENTED_TIER.match(line):
            tiers[-1].text += f" {stripped}"
            if len(tiers[-1].text) > MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{name}:{tiers[-1].line}: the tier is longer than {MAX_LINE_CHARACTERS:,} characters, "
                    "the limit. Split it."
                )
        elif match := _TIER.match(stripped):
            label = match[1] or match[3].strip()
            tiers.append(
                _Tier(number, label if label[0] == "*" else label.lower(), match[2] or match[4] or "")
            )
        else:
            strays.append(number)
            tiers.append(_Tier(number, "?", ""))  # so that its %mor is not taken for the utterance's above
    return tiers, strays


def _read_transcript(tiers: list[_Tier], file: SourceFile, session: str, log: Log) -> Iterator[Record]:
    headers = _read_headers(tiers, file, log)
    ud_style = uses_ud_style([tier.text for tier in tiers if tier.label == "%mor"])
    for main, mor in _utterances(tiers):
        speaker = main.label[1:]
        if speaker.upper() not in headers.roles:
            role = headers.roles[speaker.upper()] = role_of_label(speaker)
            problem = f"speaker {speaker} is in neither @Participants nor @ID."
            log.damaged(file.name, main.line, problem, f"The role is taken to be {role or 'unknown'}.")
        line, times = take_times(main.text)
        record = Record(
            file.name, main.line, line.strip(), session=session, speaker=speaker,
            role=headers.roles[speaker.upper()], child=headers.child, child_facts=headers.child_facts,
            age_months=headers.age_months, language=headers.language, segmented=True,
        )  # fmt: skip
        try:
            words = spoken_words(line)
            if main is tiers[-1] and not any(word.text in TERMINATORS for word in words):
                raise LineError("the file ends in the middle of an utterance.")
        except LineError as error:
            log.damaged(file.name, main.line, str(error), "The utterance is left out.")
            record.dropped = DAMAGED
            yield record
            continue
        record.words = tuple(word.text for word in words)
        if times:
            backwards = [(start, end) for start, end in times if end < start]
            record.start, record.end = backwards[0] if backwards else (times[0][0], times[-1][1])
            log.check_times(record)
        if mor is not None:
            record.tag_source = "%mor (UD-style)" if ud_style else "%mor (classic)"
            try:
                record.word_tags = tags_by_word(words, mor.text, ud_style=ud_style)
            except LineError as error:
                record.tag_problem = str(error)
        yield record
    if not any(tier.label == "@end" for tier in tiers):
        log.note(f"{file.name} has no @End. Check that it is complete.")


def _utterances(tiers: list[_Tier]) -> Iterator[tuple[_Tier, _Tier | None]]:
    """Each main tier with its %mor."""
    for index, main in enumerate(tiers):
        if main.label[0] == "*":
            mor, following = None, index + 1
            while mor is None and following < len(tiers) and tiers[following].label[0] == "%":
                mor = tiers[following] if tiers[following].label in ("%mor", "%xmor") else None
                following += 1
            yield main, mor


def _read_headers(tiers: list[_Tier], file: SourceFile, log: Log) -> _Headers:
    headers = _Headers()
    names: dict[str, str] = {}
    identities: dict[str, tuple[int, list[str]]] = {}
    others = {tier.label: tier for tier in tiers if tier.label[0] == "@"}
    for tier in tiers:
        if tier.label == "@participants":
            for code, *rest in filter(None, map(str.split, tier.text.split(","))):
                headers.roles.setdefault(
                    code.upper(), declared_role(rest[-1]) if rest else role_of_label(code)
                )
                names[code.upper()] = " ".join(rest[:-1])
        elif tier.label == "@id":
            fields = [part.strip() for part in tier.text.split("|")]
            if len(fields) < 8:
                log.damaged(file.name, tier.line, "@ID has too few fields.", "It is ignored.")
                continue
            identities[fields[2].upper()] = (tier.line, fields)
            if fields[7]:
                headers.roles[fields[2].upper()] = declared_role(fields[7])
    if "@languages" in others:
        headers.language = re.split(r"[,\s]", others["@languages"].text)[0].lower()

    if TARGET_CHILD not in headers.roles.values() and headers.roles.get("CHI") == "Child":
        headers.roles["CHI"] = TARGET_CHILD
    targets = [code for code, role in headers.roles.items() if role == TARGET_CHILD]
    # TalkBank often leaves the name out and keeps one folder for each child.
    unnamed = file.path.parent.name
    headers.child = " & ".join(names.get(code) or (code if targets[1:] else unnamed) for code in targets)
    headers.child = headers.child or unnamed
    if targets and targets[0] in identities:
        line, fields = identities[targets[0]]
        birth = others.get(f"@birth of {targets[0].lower()}")
        headers.child_facts = (fields[1], fields[4].lower(), birth.text if birth else "")
        headers.age_months = chat_age(fields[3])
        if fields[3] and headers.age_months is None:
            problem = f"the age '{fields[3]}' is not years;months.days."
            log.damaged(file.name, line, problem, "The age is left unknown.")
            return headers
    if headers.age_months is None and (age := file_name_age(file.path.stem)) is not None:
        headers.age_months = age
        log.note("Where the headers give no age, it is read from the file's name as YYMMDD.")
    return headers
