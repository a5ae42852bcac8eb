"""CHAT, the format of CHILDES, and the text without headers that BabyLM made of it.

pylangacq is not used: it either refuses real transcripts or is silent about damage, and names no lines.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import PurePosixPath

from data_pipelines.options import Options
from data_pipelines.readers.chat_headers import Headers, Tier, read_headers
from data_pipelines.readers.chat_line import TERMINATORS, Word, spoken_words, take_times
from data_pipelines.readers.chat_mor import relations_by_word, tags_by_word, uses_ud_style
from data_pipelines.readers.sources import SourceFile
from data_pipelines.records import DAMAGED, LineError, Log, Record
from data_pipelines.roles import role_of_label
from jaxchild.data.text import MAX_LINE_CHARACTERS, numbered_lines
from jaxchild.errors import InputError

_TIER = re.compile(r"([*%][^\s:]+) ?:\s*(.*)|(@[^:]*):?\s*(.*)", re.DOTALL)
_PATH = re.compile(r"(?m)^= = = +(\S.*?) += = =$")
_LANGUAGE = re.compile(r"\[- ?(\w+)\]")
_ALIASES = {"%xmor": "%mor", "%xgra": "%gra"}
_INDENTED_TIER = re.compile(r"\s+(?:\*[\w-]+:\s|%[a-z]+:\s|@[A-Z])")


def _has_no_headers(file: SourceFile, text: str) -> bool:
    """Whether this is CHAT as BabyLM gives it: main tiers and comments, after the path of each transcript."""
    return re.search(r"(?mi)^@(?:begin|participants|id)\b", text) is None and (
        file.suffix not in (".cha", ".chat") or _PATH.search(text) is not None
    )


def read_chat(file: SourceFile, text: str, options: Options, log: Log) -> Iterator[Record]:
    is_bare = _has_no_headers(file, text)
    tiers, strays = _tiers(text, file.name, is_bare)
    if not any(tier.label[0] == "*" for tier in tiers):
        return
    for line in strays:
        if not is_bare or line != tiers[0].line:  # a sample may start in the middle of a line
            log.damaged(file.name, line, "the line starts with none of @, *, % or a tab.", "It is left out.")
    # Transcripts that were joined into one file each keep their own headers.
    begins = [i for i, tier in enumerate(tiers) if tier.label == "@begin"]
    for number, (first, last) in enumerate(pairwise([0, *begins[not is_bare :], len(tiers)])):
        session, path = f"{file.session}#{number + 1}" if number else file.session, file.path
        if is_bare:
            path = PurePosixPath(tiers[first].text if number else file.path.name)
            session = str(path).removesuffix(path.suffix) if number else session
        headers = read_headers(tiers[first:last], file.name, path, options, log)
        if is_bare and number:
            headers.child_facts = (path.parent.parent.name, "", "")
        media = file.linked(
            next((t.text.split(",")[0] for t in tiers[first:last] if t.label == "@media"), "")
        )
        for record in _read_transcript(tiers[first:last], headers, file.name, session, is_bare, log):
            record.media = media
            yield record


def _tiers(text: str, name: str, is_bare: bool) -> tuple[list[Tier], list[int]]:
    """Return the tiers with their continuation lines joined, and the lines that belong to none."""
    tiers: list[Tier] = []
    strays = []
    for number, line in numbered_lines(text, name):
        if not (stripped := line.strip()):
            continue
        if is_bare and (path := _PATH.fullmatch(stripped)):
            tiers.append(Tier(number, "@begin", path[1].replace("\\", "/")))
        elif is_bare and line[0] == "[":
            tiers.append(Tier(number, "%com", stripped))
        elif line[0].isspace() and tiers and not _INDENTED_TIER.match(line):
            tiers[-1].text += f" {stripped}"
            if len(tiers[-1].text) > MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{name}:{tiers[-1].line}: the tier is longer than {MAX_LINE_CHARACTERS:,} characters, "
                    "the limit. Split it."
                )
        elif match := _TIER.match(stripped):
            label = match[1] or match[3].strip()
            tiers.append(
                Tier(number, label if label[0] == "*" else label.lower(), match[2] or match[4] or "")
            )
        else:
            strays.append(number)
            tiers.append(Tier(number, "?", ""))  # so that its %mor is not taken for the utterance's above
    return tiers, strays


def _read_transcript(
    tiers: list[Tier], headers: Headers, name: str, session: str, is_bare: bool, log: Log
) -> Iterator[Record]:
    ud_style = uses_ud_style([tier.text for tier in tiers if tier.label == "%mor"])
    for main, dependents in _utterances(tiers):
        speaker = main.label[1:]
        if speaker.upper() not in headers.roles:
            role = headers.roles[speaker.upper()] = role_of_label(speaker)
            problem = f"speaker {speaker} is in neither @Participants nor @ID."
            if not is_bare:
                log.damaged(name, main.line, problem, f"The role is taken to be {role or 'unknown'}.")
        line, times = take_times(main.text)
        record = Record(
            name, main.line, line.strip(), session=session, speaker=speaker,
            role=headers.roles[speaker.upper()], child=headers.child, child_facts=headers.child_facts,
            age_months=headers.age_months, born=headers.born, language=headers.language, segmented=True,
        )  # fmt: skip
        try:
            words = spoken_words(line)
            if main is tiers[-1] and not is_bare and not any(word.text in TERMINATORS for word in words):
                raise LineError("the file ends in the middle of an utterance.")
        except LineError as error:
            log.damaged(name, main.line, str(error), "The utterance is left out.")
            record.dropped = DAMAGED
            yield record
            continue
        record.words = tuple(word.text for word in words)
        if times:
            backwards = [(start, end) for start, end in times if end < start]
            record.start, record.end = backwards[0] if backwards else (times[0][0], times[-1][1])
            log.check_times(record)
        if "[-" in line and (precode := _LANGUAGE.search(line)):
            record.spoken_language = precode[1].lower()
        if "%mor" in dependents:
            _add_analyses(record, words, dependents, ud_style, log)
        yield record
    if not is_bare and not any(tier.label == "@end" for tier in tiers):
        log.note(f"{name} has no @End. Check that it is complete.")


def _utterances(tiers: list[Tier]) -> Iterator[tuple[Tier, dict[str, str]]]:
    """Yield each main tier with its dependent tiers, by label."""
    for index, main in enumerate(tiers):
        if main.label[0] == "*":
            dependents: dict[str, str] = {}
            following = index + 1
            while following < len(tiers) and (tier := tiers[following]).label[0] == "%":
                dependents.setdefault(_ALIASES.get(tier.label, tier.label), tier.text)
                following += 1
            yield main, dependents


def _add_analyses(record: Record, words: list[Word], tiers: dict[str, str], ud_style: bool, log: Log) -> None:
    record.tag_source = "%mor (UD-style)" if ud_style else "%mor (classic)"
    try:
        record.word_tags = tags_by_word(words, tiers["%mor"], ud_style=ud_style)
    except LineError as error:
        record.tag_problem = str(error)
        return
    if tiers.get("%gra") and tiers["%mor"]:
        record.word_relations = relations_by_word(words, tiers["%mor"], tiers["%gra"])
        if record.word_relations is None:
            log.note("Where %gra does not match %mor, the utterance has no relations.")
