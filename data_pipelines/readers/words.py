"""The words that were spoken in a line, without CHAT's codes or a transcriber's notes."""

import html
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from data_pipelines.records import LineError, Log, Options, Record
from jaxchild.data.tokenizer import UNKNOWN

# Free text, by the protocol of Wang et al. Each note is matched alone, so speech between two notes stays.
_NOTE = re.compile(r"\[[^\[\]]*\]|\([^()]*\)|(?<!\*)\*+[^*]+\*+")
_INAUDIBLE = re.compile(r"(?i)\b(?:inaudible|xxx|yyy)\b")
_MARKS = re.compile(r"[\[\]()*]")
# What pasting from a web page or a terminal leaves behind.
_HTML_TAG = r"</?(?:b|i|u|p|em|strong|span|font|div|br)(?:[\s/][^<>]*)?>"
_FORMATTING = re.compile(rf"(?i){_HTML_TAG}|\x1b\[[\d;]*m|[\x00-\x1f\x7f]")
_ENTITY = re.compile(r"&#?\w{2,8};")
_MAX_NESTING = 10
# What is left of CHAT in text that was made from it, or typed by someone who knows it.
CHAT_CODE = re.compile(r"\[[:/=]|&[=+-]\w")
NO_SPEECH = re.compile(r"0 ?\.")
_EVENT = re.compile(r"(?<!\S)&=[\w:+-]+")
_COMPOUND = re.compile(r"(?<=[^\W\d_])\+(?=[^\W\d_])")

MAX_REPEATED_WORDS = 10_000

# CHAT's notation. A time bullet is also matched if an editor lost its control characters, or made them dots.
_TIME = re.compile(r'[\x15•·]?(?:%(?:snd|mov):"[^"]*"_|(?<![^\W_])(?<!_))(\d+)_(\d+)-?(?:[\x15•·]|(?!\w))')
_SILENT = re.compile(
    r"""\x15[^\x15]*\x15               # a link to a picture
      | \((?:\.{1,3}|[\d:]+\.\d*)\)    # a pause
      | (?<!\S)\+(?:[<^,+≋≈]|"(?![/.])) # a link to another utterance
    """,
    re.VERBOSE,
)
_SPECIAL_TERMINATOR = re.compile(r'\+[./"!?=]*([.?!])')
_FINAL_INTONATION = re.compile(r"[⇗↗→↘⇘∞≡≋≈]\s*(?:\[[^\[\]]*\]\s*)*$")
_PIECE = re.compile(r"\[[^\[\]]*\]|(?:[^\s\[\]<>,‡„;.?!]|(?<=\d)\.(?=\d))+|\S")
_RETRACING = re.compile(r"\[\s*(?:/{1,3}|/[-?]|e)\s*\]")
_REPETITION = re.compile(r"\[\s*x\s*(\d{1,9})\s*\]")
_REPLACEMENT = re.compile(r"\[:(?!:)(.*)\]")
_PUNCTUATION = {",": ",", "‡": ",", "„": ",", ";": ",", ":": ",", ".": ".", "?": "?", "!": "!"}
TERMINATORS = (".", "?", "!")

_DELIVERY = re.compile(r'↫[^↫]*↫|[⌈⌉⌊⌋]\d?|[↫↑↓⇗↗→↘⇘∞≡≋≈∙∾↻⤇⤆⁑≠∆∇⁎°▁▔☺♋⁇∬∮§◉‹›〔〕“”"\x00-\x1f]')
_WITHIN_WORD = re.compile(r"[():^/#ːˈˌ]")
# CA transcripts borrow three Greek letters for laughter, yawns and breathy voice.
_BORROWED_GREEK = re.compile("[ἩΫξ]")
_LATIN = re.compile("[A-Za-z]")
_UNINTELLIGIBLE = frozenset(("xxx", "yyy", "www", "xx", "yy"))
_OLD_FILLERS = frozenset(("&uh", "&um", "&uhm", "&er", "&erm", "&eh", "&ah", "&hm", "&mm"))


class Word(NamedTuple):
    text: str  # a compound's parts are joined by spaces
    analysed: int  # how many items of the %mor tier stand for it


def remove_notes(text: str) -> tuple[str, str]:
    """Return the speech in `text`, and the first mark that has no partner, or ""."""
    for _ in range(_MAX_NESTING):
        text, count = _NOTE.subn(lambda note: " inaudible " if _INAUDIBLE.search(note[0]) else " ", text)
        if not count:
            break
    stray = _MARKS.search(text)
    return _INAUDIBLE.sub(UNKNOWN, _MARKS.sub(" ", text)), stray[0] if stray else ""


def with_words(record: Record, options: Options, log: Log, speech: str | None = None) -> Record:
    """Return the record, with the words of `speech` or else of its text."""
    speech = _FORMATTING.sub(" ", record.text if speech is None else speech)
    speech = _ENTITY.sub(lambda entity: html.unescape(entity[0]), speech)
    if not options.keep_notes:
        speech, stray = remove_notes(speech)
        if stray:
            problem = f"'{stray}' has no partner, so a note may be taken for speech."
            log.damaged(record.file, record.line, problem, "The words are kept without the mark.")
        speech = "" if NO_SPEECH.fullmatch(speech.strip()) else _EVENT.sub(" ", speech)
    record.words = tuple(_COMPOUND.sub(" ", speech).split())
    return record


def with_chat_words(record: Record, log: Log, speech: str) -> None:
    """Give the record the words of `speech`, which is in CHAT's notation."""
    record.segmented = True
    try:
        record.words = tuple(word.text for word in spoken_words(take_times(speech)[0]))
    except LineError as error:
        log.leave_out(record, str(error))


def uses_chat_notation(texts: Sequence[str]) -> bool:
    """Whether more lines have CHAT's codes than have (notes) or *notes*, which CHAT's rules would misread."""
    codes = sum(CHAT_CODE.search(_EVENT.sub("", text)) is not None for text in texts)
    notes = (re.search(r"(?<!\w)\([^().]+\)(?!\w)|\*\w[^*]*\*", text) is not None for text in texts)
    return codes > 0 and codes > sum(notes)


def take_times(line: str) -> tuple[str, list[tuple[float, float]]]:
    """The line without its time bullets, and their starts and ends in seconds."""
    if "_" not in line:
        return line, []
    times = [(int(start[:15]) / 1000, int(end[:15]) / 1000) for start, end in _TIME.findall(line)]
    return _TIME.sub(" ", line), times


def spoken_words(line: str) -> list[Word]:
    """The words and punctuation of a line that has no bullets."""
    plain = _SILENT.sub(" ", _SPECIAL_TERMINATOR.sub(r" \1 ", line))
    if "\x15" in plain:
        raise LineError("a time bullet is incomplete.")
    words: list[Word] = []
    opened: list[int] = []
    scope = 0  # where the word or <group> starts that the next [code] applies to
    for piece in _PIECE.findall(plain):
        if piece == "<":
            opened.append(len(words))
        elif piece == ">" and opened:
            scope = opened.pop()
        elif piece in ("[", "]", ">"):
            raise LineError(f"'{piece}' has no partner.")
        elif piece[0] == "[":
            words[scope:] = _apply_code(piece, words[scope:], len(words))
        else:
            scope = len(words)
            word = _spoken_word(piece)
            if word and not (word.text in TERMINATORS and words and words[-1].text in TERMINATORS):
                words.append(word)
    if opened:
        raise LineError("'<' has no partner.")
    if words and words[-1].text not in TERMINATORS and _FINAL_INTONATION.search(plain[-200:]):
        words.append(Word(".", 0))
    return words


def split_compound(word: str) -> str:
    """Clean a word of childes-db or CoNLL-U, which keep two of CHAT's codes: compounds, and xxx."""
    return UNKNOWN if word.lower() in _UNINTELLIGIBLE else " ".join(re.split("[+_]", word)).strip() or word


def _apply_code(code: str, words: list[Word], words_so_far: int) -> list[Word]:
    """Return the words as a [code] after them changes them: retraced, repeated or replaced."""
    if _RETRACING.fullmatch(code):
        return [Word(word.text, 0) for word in words]
    if repetition := _REPETITION.fullmatch(code):
        extra = max(int(repetition[1]) - 1, 0)
        if words_so_far + extra * max(len(words), 1) > MAX_REPEATED_WORDS:
            raise LineError(f"'{code}' makes more than {MAX_REPEATED_WORDS:,} words, the limit.")
        return [Word(word.text, 0) for word in words] * extra + words
    if (replacement := _REPLACEMENT.fullmatch(code)) and words:
        # The spoken form stays, but %mor analyses the replacement.
        analysed = sum(word.analysed for word in map(_spoken_word, replacement[1].split()) if word)
        return [*(Word(word.text, 0) for word in words[:-1]), Word(words[-1].text, analysed)]
    return words


@lru_cache(maxsize=2**17)
def _spoken_word(piece: str) -> Word | None:
    if piece in _PUNCTUATION:
        return Word(_PUNCTUATION[piece], 0)
    piece = _DELIVERY.sub("", piece)
    filler = piece.startswith("&-") or piece.rstrip(":") in _OLD_FILLERS
    if filler:
        piece = piece[1:]
    if piece.startswith(("&", "0", "%")):
        return None
    piece = _WITHIN_WORD.sub("", re.split(r"[@$]|&[=+~*{}-]", piece)[0])
    if _LATIN.search(piece):
        piece = _BORROWED_GREEK.sub("", piece)
    parts = [stripped for part in re.split("[+_~&=*|{}]", piece) if (stripped := part.strip("-"))]
    if not parts:
        return None
    if len(parts) == 1 and parts[0].lower() in _UNINTELLIGIBLE:
        return Word(UNKNOWN, 0)
    text = " ".join(parts)
    return Word(text, int(not filler and any(map(str.isalnum, text))))
