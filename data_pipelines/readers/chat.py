"""CHAT, the format of CHILDES, and the text without headers that BabyLM made of it.

pylangacq is not used: it either refuses real transcripts or is silent about damage, and names no lines.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, pairwise
from pathlib import PurePosixPath
from typing import Any, TypeVar

from data_pipelines.morphology import read_mor
from data_pipelines.readers.cells import birth_months, chat_age, file_name_age, is_named_for_an_age
from data_pipelines.readers.sources import SourceFile
from data_pipelines.readers.speakers import TARGET_CHILD, declared_role, role_of_label
from data_pipelines.readers.words import TERMINATORS, Word, spoken_words, take_times
from data_pipelines.records import Analysis, LineError, Log, Options, Record, SourceTag, WordTags
from data_pipelines.tagging import is_ud_style, tag_of_mor
from jaxchild.data.corpus import BROKEN_OFF
from jaxchild.data.subsets import name_key
from jaxchild.data.text import MAX_LINE_CHARACTERS, TOO_LONG, filled_lines
from jaxchild.errors import InputError

_TIER = re.compile(r"([*%][^\s:]+) ?:\s*(.*)|(@[^:]*):?\s*(.*)", re.DOTALL)
_PATH = re.compile(r"(?m)^= = = +(\S.*?) += = =$")
_LANGUAGE = re.compile(r"\[- ?(\w+)\]")
_ALIASES = {"%xmor": "%mor", "%xgra": "%gra"}
_INDENTED_TIER = re.compile(r"\s+(?:\*[\w-]+:\s|%[a-z]+:\s|@[A-Z])")

_Item = TypeVar("_Item")
_ByCode = dict[str, str]  # a role or a name for each speaker's code
_Link = tuple[int | None, int | None, str]  # a word's number in %gra, its head's, and their relation
_UNFINISHED = ("+...", "+..?", "+/.", "+/?", "+//.", "+//?")  # trailing off, or interrupted
_MOR_PUNCTUATION = frozenset(("cm", "beg", "end", "bq", "eq", "bq2", "eq2", "punct"))


@dataclass(slots=True)
class _Tier:
    line: int
    label: str
    text: str


def read_chat(file: SourceFile, text: str, options: Options, log: Log) -> Iterator[Record]:
    # BabyLM gives each transcript's path, and then only its main tiers and comments.
    may_be_babylm = file.suffix not in (".cha", ".chat") or _PATH.search(text) is not None
    headerless = may_be_babylm and re.search(r"(?mi)^@(?:begin|participants|id)\b", text) is None
    tiers, strays = _tiers(text, file.name, headerless)
    if not any(tier.label[0] == "*" for tier in tiers):
        return
    for line in strays:
        if not headerless or line != tiers[0].line:  # a sample may start in the middle of a line
            log.damaged(file.name, line, "the line starts with none of @, *, % or a tab.", "It is left out.")
    # Transcripts that were joined into one file each keep their own headers.
    begins = [i for i, tier in enumerate(tiers) if tier.label == "@begin"]
    edges = [0, *(begins if headerless else begins[1:]), len(tiers)]
    for number, (first, last) in enumerate(pairwise(edges)):
        own, path = tiers[first:last], file.path
        if headerless:
            path = PurePosixPath(own[0].text if number else file.path.name)
        roles, shared = _read_headers(own, file.name, path, options, log)
        shared["session"] = f"{file.session}#{number + 1}" if number else file.session
        shared["media"] = file.linked(next((t.text.split(",")[0] for t in own if t.label == "@media"), ""))
        if headerless and number:
            shared["session"] = str(path).removesuffix(path.suffix)
            shared["child_facts"] = (path.parent.parent.name, "", "")
        yield from _read_transcript(own, roles, shared, file.name, headerless, log)


def _tiers(text: str, name: str, headerless: bool) -> tuple[list[_Tier], list[int]]:
    """Return the tiers with their continuation lines joined, and the lines that belong to none."""
    tiers: list[_Tier] = []
    strays = []
    for number, line in filled_lines(text, name):
        stripped = line.strip()
        if headerless and (path := _PATH.fullmatch(stripped)):
            tiers.append(_Tier(number, "@begin", path[1].replace("\\", "/")))
        elif headerless and line[0] == "[":
            tiers.append(_Tier(number, "%com", stripped))
        elif line[0].isspace() and tiers and not _INDENTED_TIER.match(line):
            tiers[-1].text += f" {stripped}"
            if len(tiers[-1].text) > MAX_LINE_CHARACTERS:
                raise InputError(f"{name}:{tiers[-1].line}: the tier is {TOO_LONG} Split it.")
        elif match := _TIER.match(stripped):
            label = match[1] or match[3].strip()
            label = label if label[0] == "*" else label.lower()
            tiers.append(_Tier(number, label, match[2] or match[4] or ""))
        else:
            strays.append(number)
            tiers.append(_Tier(number, "?", ""))  # or the %mor below it would join the utterance above
    return tiers, strays


def _read_transcript(
    tiers: list[_Tier], roles: _ByCode, shared: dict[str, Any], name: str, headerless: bool, log: Log
) -> Iterator[Record]:
    analyses = [tier.text for tier in tiers if tier.label == "%mor"][:200]
    ud_style = is_ud_style({item.partition("|")[0] for analysis in analyses for item in analysis.split()})
    for main, dependents in _utterances(tiers):
        speaker = main.label[1:]
        if (role := roles.get(speaker.upper())) is None:
            role = roles[speaker.upper()] = role_of_label(speaker)
            problem = f"speaker {speaker} is in neither @Participants nor @ID."
            if not headerless:
                log.damaged(name, main.line, problem, f"The role is taken to be {role or 'unknown'}.")
        line, times = take_times(main.text)
        record = Record(name, main.line, line.strip(), speaker=speaker, role=role, segmented=True, **shared)
        try:
            words = spoken_words(line)
            if main is tiers[-1] and not headerless and not any(word.text in TERMINATORS for word in words):
                raise LineError("the file ends in the middle of an utterance.")
        except LineError as error:
            yield log.leave_out(record, str(error))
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
    if not headerless and not any(tier.label == "@end" for tier in tiers):
        log.note(f"{name} has no @End. Check that it is complete.")


def _utterances(tiers: list[_Tier]) -> Iterator[tuple[_Tier, dict[str, str]]]:
    """Yield each main tier with its dependent tiers, by label."""
    starts = [index for index, tier in enumerate(tiers) if tier.label[0] != "%"]
    for first, last in pairwise([*starts, len(tiers)]):
        if tiers[first].label[0] == "*":
            below = reversed(tiers[first + 1 : last])  # so that the first of two with one label counts
            yield tiers[first], {_ALIASES.get(tier.label, tier.label): tier.text for tier in below}


def _add_analyses(record: Record, words: list[Word], tiers: dict[str, str], ud_style: bool, log: Log) -> None:
    record.tag_source = "%mor (UD-style)" if ud_style else "%mor (classic)"
    items = [tags for item in tiers["%mor"].split() if (tags := _item_tags(item, ud_style))]
    if len(items) != (expected := sum(word.analysed for word in words)):
        record.tag_problem = f"the %mor tier has {len(items)} words and the utterance {expected}."
        return
    record.word_tags = _by_word(words, items)
    mor = tiers["%mor"].split()
    parse = _parse(mor, tiers["%gra"].split()) if tiers.get("%gra") and mor else []
    if parse is None:
        log.note("Where %gra does not match %mor, the utterance has no relations.")
    links, analyses = iter(parse or ()), []
    for item in mor:
        # %gra also numbers clitics, punctuation and omitted words.
        pieces = tuple(Analysis(*piece, *next(links, ())) for piece in _item_pieces(item, ud_style))
        if _item_tags(item, ud_style):
            analyses.append(pieces)
    record.analyses = _by_word(words, analyses)
    if mor and mor[-1] in _UNFINISHED and words and words[-1].text in TERMINATORS:
        record.analyses = (*record.analyses[:-1], (Analysis(features=BROKEN_OFF),))


def _read_headers(
    tiers: Sequence[_Tier], name: str, path: PurePosixPath, options: Options, log: Log
) -> tuple[_ByCode, dict[str, Any]]:
    """Return each speaker's role by code, and the fields of `Record` that all the utterances share.

    Where the headers do not give the child or the age, the transcript's `path` may.
    """
    roles: _ByCode = {}
    names: _ByCode = {}
    identities: dict[str, tuple[int, list[str]]] = {}
    for tier in tiers:
        if tier.label == "@participants":
            for code, *rest in filter(None, map(str.split, tier.text.split(","))):
                roles.setdefault(code.upper(), declared_role(rest[-1] if rest else "", code))
                names[code.upper()] = " ".join(rest[:-1])
        elif tier.label == "@id":
            fields = [part.strip() for part in tier.text.split("|")]
            if len(fields) < 8:
                log.damaged(name, tier.line, "@ID has too few fields.", "It is ignored.")
                continue
            identities[fields[2].upper()] = (tier.line, fields)
            if fields[7]:
                roles[fields[2].upper()] = declared_role(fields[7])
    texts = {tier.label: tier.text for tier in tiers if tier.label[0] == "@"}
    folder = next((folder.name for folder in path.parents if not is_named_for_an_age(folder.name)), "")
    targets = _choose_targets(roles, names, folder, options)
    shared: dict[str, Any] = {"child": " & ".join(targets.values()) or folder}
    shared["language"] = re.split(r"[,\s]", texts.get("@languages", ""))[0].lower()
    age = ""
    if (target := next(iter(targets), "")) in identities:
        line, (_, study, _, age, sex, *_) = identities[target]
        shared["child_facts"] = (study, sex.lower(), texts.get(f"@birth of {target.lower()}", ""))
        shared["age_months"], shared["born"] = chat_age(age), birth_months(texts.get("@date", ""), age)
        if age and shared["age_months"] is None:
            log.damaged(name, line, f"the age '{age}' is not years;months.days.", "The age is left unknown.")
    # If there are several children, the age in the file's name is that of CHI.
    if not age and (target == "CHI" or "CHI" not in roles) and file_name_age(path.stem) is not None:
        shared["age_months"] = file_name_age(path.stem)
        log.note("Where the headers give no age, it is read from the file's name as YYMMDD.")
    return roles, shared


def _choose_targets(roles: _ByCode, names: _ByCode, folder: str, options: Options) -> _ByCode:
    """Return the names, by code, of the children whose input this is. The first gives the age."""
    codes = [code for code, role in roles.items() if role == TARGET_CHILD]
    candidates = codes or [code for code, role in roles.items() if role == "Child"]
    candidates.sort(key=lambda code: code != "CHI")
    # TalkBank often leaves the name out and keeps one folder for each child.
    stand_ins = {code: code if code != "CHI" and candidates[1:] else folder for code in candidates}
    named = {code: names.get(code) or stand_ins[code] for code in candidates}
    wanted = set(map(name_key, options.children))
    if chosen := [code for code in candidates if name_key(named[code]) in wanted]:
        codes = chosen
    elif not codes and (len(candidates) == 1 or "CHI" in candidates):
        codes = candidates[:1]
    for code in candidates:  # a child who was not chosen is an ordinary speaker
        roles[code] = TARGET_CHILD if code in codes else "Child"
    return {code: named[code] for code in candidates if code in codes}


def _parse(mor: list[str], gra: list[str]) -> list[_Link] | None:
    """Return the link of each word, clitic and punctuation mark in %mor. None if the two tiers differ."""
    links, written = list(map(_link, gra)), " ".join(mor)
    count = len(mor) + written.count("~") + written.count("$")
    lacks_terminator = count == len(links) + 1 and "|" not in mor[-1]
    if (count != len(links) and not lacks_terminator) or "^" in written or not all(link[2] for link in links):
        return None
    if any(link[0] != number for number, link in enumerate(links, 1)):  # then no head can be trusted
        return [(None, None, relation) for _, _, relation in links]
    return links


def _by_word(words: Sequence[Word], items: list[tuple[_Item, ...]]) -> tuple[tuple[_Item, ...], ...]:
    remaining = iter(items)
    return tuple(sum(islice(remaining, word.analysed), ()) for word in words)


@lru_cache(maxsize=2**17)
def _link(item: str) -> _Link:
    """Read 2|3|NMOD-POSS, and spell its relation as CoNLL-U does: nmod:poss."""
    if len(fields := item.split("|")) != 3:
        return None, None, ""
    number, head = (int(field) if field.isdecimal() and len(field) < 9 else None for field in fields[:2])
    relation = fields[2].lower().replace("-", ":")
    # Many UD-style tiers give the root the last word as its head.
    return number, 0 if relation in ("root", "incroot") else head, relation


@lru_cache(maxsize=2**17)
def _item_pieces(item: str, ud_style: bool) -> tuple[tuple[str, str, bool], ...]:
    """Return the lemma and features of a word and of each of its clitics, and whether each is a noun."""
    return tuple(read_mor(piece, ud_style) for piece in ([""] if "^" in item else re.split("[~$]", item)))


@lru_cache(maxsize=2**17)
def _item_tags(item: str, ud_style: bool) -> WordTags:
    """Return a tag for a word and for each of its clitics; none for punctuation and for omitted words."""
    category, bar, lemma = item.partition("|")
    if not bar or category in _MOR_PUNCTUATION or category.startswith("0") or lemma in ("xxx", "yyy"):
        return ()
    if "^" in item:  # MOR offers several analyses, and nobody has chosen one
        return (SourceTag("X"),)
    tags = []
    for piece in re.split("[~$]", item):
        category, _, lemma = piece.partition("|")
        compound = re.findall(r"\+([^+|]+)\|", lemma)  # such as n|+adj|high+n|chair
        parts = tuple(tag_of_mor(part, ud_style=ud_style).category for part in compound)
        stem = re.split("[-&=]", lemma)[0]
        tags.append(tag_of_mor(category, ud_style=ud_style)._replace(lemma=stem, parts=parts))
    return tuple(tags)
