"""Who speaks: labels at the start of lines, their roles in CHAT's terms, and lines that have no label."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from data_pipelines.records import Log, Record, some_of

PARENTS = ("Mother", "Father", "Parent")
TARGET_CHILD = "Target_Child"
# ACLEW's scheme says that a speaker is an adult, but not which adult is a parent.
UNNAMED_ADULT = "Unnamed_Adult"
# A speaker with any of these roles may be a parent.
_ROLES_BY_SEX = ("Female", "Male")
VAGUE_ROLES = (UNNAMED_ADULT, "Participant", "Adult", "Speaker", "Unidentified", "Uncertain", *_ROLES_BY_SEX)
ACLEW_CODE = re.compile(r"[FMU][AC]\d+|EE\d+")

_ROLE_LABELS = {
    "Mother": ("m", "mot", "mom", "mum", "mother", "mommy", "mummy", "mama"),
    "Father": ("fat", "dad", "father", "daddy", "papa"),
    "Parent": ("parent",),
    TARGET_CHILD: ("chi", "child", "target child", "key child", "baby", "infant", "kchi"),
    # These two are the labels of programs that classify voices.
    UNNAMED_ADULT: ("fem", "mal"),
    "Child": ("och",),
    "Investigator": ("inv", "investigator", "experimenter", "researcher"),
}
_ROLES = {label: role for role, labels in _ROLE_LABELS.items() for label in labels}

_NUMBERED = r"(?i:speaker|spk)[ _-]?(?:\d+|[A-Z?]|UNKNOWN)"
_BRACKETED = r"[\[(] *(?P<name>[^\[\]():]{1,40}?) *(?P<inner>:)?[\])]"
_FORMS = {
    "bracket": re.compile(rf"{_BRACKETED} *(?P<colon>:)?(?: ?[-–—] )?"),
    "code": re.compile(rf"(?P<name>{_NUMBERED}|MOT|FAT|CHI|INV|[FMU][AC]\d)(?: +(?![ :\t(–—-])|$)"),
    "colon": re.compile(r"\**(?P<name>\w[^:：\t?!\"*\[\]]{0,60}?)\** ?(?:[:：](?!\d|//)(?:\*\*)?|\t)"),
    "dash": re.compile(r"(?P<name>\w[\w.']{0,24}(?: \w{1,24}){0,2})(?: +(?:--?|[–—]) +|- +| ?[–—] ?)"),
}
_PERSON = re.compile(
    rf"{_NUMBERED}|(?:S|P|PAR)\d+|(?i:grand(?:ma|pa|mother|father)|granny|nana|aunt|uncle|sister|brother|sibling|"
    r"teacher|nanny|caregiver|adult|woman|man|girl|boy|toddler|kid|interviewer|narrator|unknown speaker|"
    r"(?:child|parent|participant|person|voice)(?=[ _]?\d))(?:[ _]?\d+)?"
)
# "Listen: the kettle" and "She said: no" are speech.
_SPEECH = re.compile(
    r"(?i)(?<![\w'’-])(?:look|listen|see|say|says|said|remember|watch|wait|ok|okay|oh|hey|so|now|well|yes|no|yeah|"
    r"careful|note|please|sorry|first|next|then|ready|question|"
    r"here|there|this|that|it|is|are|was|you|we|what|and|but|to|for|with|like|"
    r"(?:let|it|that|here|there|what)['’]s)(?![\w'’/-])"
)
_NOTE = re.compile(
    r"(?i)ing\b|_|^(?:at|in|on|off)\b|\b(?:laugh|cough|sigh|gasp|cry|cries|sing|clap|point|whisper|giggle|sneeze|yawn|"
    r"nod|smile|babble|kiss|hum|music|applause|laughter|noise|pause|silence|inaudible|unintelligible|indistinct|"
    r"unclear|crosstalk|sound|background|xxx|yyy)(?:e?s)?\b"
)


class _Prefix(NamedTuple):
    form: str
    name: str
    rest: str
    known: bool  # whether the name can only be a speaker's


@lru_cache(maxsize=2**12)
def role_of_label(label: str) -> str:
    """Return the role that a speaker's label implies, or "" if it implies none."""
    if ACLEW_CODE.fullmatch(label):
        return {"A": UNNAMED_ADULT, "C": "Child", "E": "Media"}[label[1]]
    words = unicodedata.normalize("NFKC", label).lower().replace("_", " ").strip("*:. ").split()
    return _ROLES.get(" ".join(words).removeprefix("the "), "")


def declared_role(role: str, label: str = "") -> str:
    """Return a stated role in CHAT's spelling, or else the role that the speaker's `label` implies."""
    spelled = "_".join(role.split()).title()
    # As a role, "Child" means a child other than the target.
    return spelled if spelled == "Child" else role_of_label(role) or spelled or role_of_label(label)


def is_person(name: str) -> bool:
    return bool(role_of_label(name) or _PERSON.fullmatch(name))


def split_labels(lines: Sequence[str], file: str, log: Log, cues: int | None = None) -> list[tuple[str, str]]:
    """Return each line's speaker, or "", and its speech. For subtitles, `cues` is the number of cues.

    "Mom: look" has a label wherever it stands. "Pat: look", "[Pat] look" and "Mom - look" have one only if
    the file shows that it names its speakers in that way. Where that is in doubt, the user is told.
    """
    prefixes = [_prefix(line.strip(), subtitle=cues is not None) for line in lines]
    labels: set[tuple[str, str]] = set()
    doubtful: list[str] = []
    for form in _FORMS:
        found = [prefix for prefix in prefixes if prefix and prefix.form == form]
        opens = bool(found) and prefixes[0] is found[0]
        names, unsure = _judge(form, found, cues or len(lines), opens)
        labels |= {(form, name) for name in names}
        doubtful += unsure
    if doubtful:
        doubt = f"lines start with {some_of(list(map(repr, doubtful)))}, which may name speakers"
        cure = "If they do, start every line with its speaker and a colon."
        fact = "Some lines start with what may be a speaker's name, which was read as speech."
        log.caution(f"{file}: {doubt} and are not read so. {cure}", fact)
    return [
        (prefix.name, prefix.rest) if prefix and (prefix.form, prefix.name) in labels else ("", line)
        for line, prefix in zip(lines, prefixes, strict=True)
    ]


def _prefix(line: str, *, subtitle: bool) -> _Prefix | None:
    """Return what may be the line's label. Of two, as in "Mom - Listen: a ball", a known person wins."""
    matches = ((form, pattern.match(line)) for form, pattern in _FORMS.items())
    prefixes = (_candidate(form, match, subtitle) for form, match in matches if match)
    return max(filter(None, prefixes), key=lambda prefix: prefix.known, default=None)


def _candidate(form: str, match: re.Match[str], subtitle: bool) -> _Prefix | None:
    name, rest = " ".join(match["name"].split()), match.string[match.end() :].strip()
    plain = re.sub(r" ?\([^()]*\)$", "", name)  # Mom (laughing)
    if is_person(plain):
        return _Prefix(form, plain, rest, True)
    if form == "bracket" and (match["colon"] or match["inner"]) and not _NOTE.search(name.replace("_", "")):
        return _Prefix(form, name, rest, True)
    words = plain.split()
    is_name = len(words) > 1 and plain.replace(" and ", " ").istitle()  # So Yeon; Pat and Sam
    is_speech = (_SPEECH.search(plain) and not is_name) or len(words) > 6
    if is_speech or (form == "bracket" and _NOTE.search(name)) or not any(map(str.isalpha, name)):
        return None
    # Subtitles write any speaker in capitals.
    is_certain = subtitle and form == "colon" and len(words) < 3 and (name.isupper() or name[-1].isdecimal())
    return _Prefix(form, name, rest, is_certain)


def _judge(form: str, found: list[_Prefix], turns: int, opens: bool) -> tuple[set[str], list[str]]:
    """Return the names that are surely labels in this form, and the doubtful ones.

    `turns` is the number of lines or cues, and `opens` says whether the first line has this form.
    """
    uses = Counter(prefix.name for prefix in found)
    known = {prefix.name for prefix in found if prefix.known}
    # Without speech after it, "[Music]" is a note.
    spoken = {prefix.name for prefix in found if prefix.rest or form == "colon"}
    titled = {name for name in spoken if _is_titled(name)}
    is_usual = 2 * len(found) > turns
    if form == "dash":  # "Mommy - look" may well be said
        is_labelled = len(known) > 1 or (is_usual and (bool(known) or len(titled) < len(found)))
        names = known | {name for name in titled if is_usual or uses[name] > 1} if is_labelled else set()
        return names, sorted((known | {name for name in titled if uses[name] > 2}) - names)
    if form == "colon":
        recurring = {name for name in uses if uses[name] > 1}
        if is_usual:
            return known | titled | recurring | {name for name in uses if len(name.split()) < 3}, []
        if known or (opens and found[0].name in titled and sum(uses[name] for name in titled) > 1):
            return known | titled | {name for name in recurring if len(name.split()) < 3}, []
        return known, sorted(titled)
    if known and all(map(str.islower, known)):
        titled |= {name for name in spoken if " " not in name and not name.endswith("s") and uses[name] > 1}
    if known or 2 * sum(uses[name] for name in titled) > turns:
        return known | titled, []
    return known, sorted(titled)


def _is_titled(name: str) -> bool:
    words = re.sub(r"\([^()]*\)", "", name).split() or [name]
    return not words[0].islower() and not words[-1].islower()


def carry_speakers(
    records: Sequence[Record], log: Log, *, new_turns: Collection[int] = (), always: bool = False
) -> None:
    """Give records without a speaker the one above, if the file names a speaker only at a change.

    `new_turns` are the indices of records that are known to start a new turn. `always` skips the test.
    """
    named = [record for record in records if record.speaker]
    blanks = [i for i, record in enumerate(records) if not record.speaker and i not in new_turns]
    if not named or not blanks or _are_strays(records):
        return
    repeats = sum((a.session, a.speaker) == (b.session, b.speaker) for a, b in pairwise(named))
    if not always and (repeats >= len(blanks) or (not records[0].speaker and repeats == len(named) - 1)):
        return
    carried = False
    for index in blanks:
        above, record = records[index - 1], records[index]
        if index and above.speaker and above.session == record.session:
            record.speaker, record.role, carried = above.speaker, above.role, True
    if carried and (always or (not repeats and 5 * len(blanks) > len(records))):
        log.note("A line without a speaker's label is taken to go on from the speaker above.")
    elif carried:
        doubt = f"{records[0].file}: where no speaker is named, the one above is taken to go on. Check that."
        log.caution(doubt, "Where a line names no speaker, the speaker above was taken to go on.")


def keep_unlabelled(records: Sequence[Record], log: Log) -> None:
    """Keep a file's unlabelled records by default, if it has no labels or only a few stray ones."""
    if strays := _are_strays(records):
        log.caution(f"{records[0].file}: only a few lines name a speaker, so the others are all kept.")
    if strays or not any(record.speaker for record in records):
        for record in records:
            record.keep_by_default = not record.speaker


def _are_strays(records: Sequence[Record]) -> bool:
    names = [record.speaker for record in records if record.speaker]
    return len(set(names)) == 1 and not records[0].speaker and 5 * len(names) <= len(records)
