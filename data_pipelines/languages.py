"""The language of a corpus, as spaCy names it."""

from collections import Counter
from collections.abc import Sequence

from data_pipelines.records import Log, Record, some_of

# CHAT and childes-db use ISO 639-3.
_TWO_LETTERS = {
    "afr": "af", "ara": "ar", "ben": "bn", "bul": "bg", "cat": "ca", "ces": "cs", "cmn": "zh", "dan": "da",
    "deu": "de", "ell": "el", "eng": "en", "est": "et", "eus": "eu", "fas": "fa", "fin": "fi", "fra": "fr",
    "gle": "ga", "heb": "he", "hin": "hi", "hrv": "hr", "hun": "hu", "ind": "id", "isl": "is", "ita": "it",
    "jpn": "ja", "kor": "ko", "lav": "lv", "lit": "lt", "msa": "ms", "nld": "nl", "nob": "nb", "nor": "nb",
    "pol": "pl", "por": "pt", "ron": "ro", "rus": "ru", "slk": "sk", "slv": "sl", "spa": "es", "sqi": "sq",
    "srp": "sr", "swe": "sv", "tam": "ta", "tgl": "tl", "tha": "th", "tur": "tr", "ukr": "uk", "urd": "ur",
    "vie": "vi", "zho": "zh",
}  # fmt: skip
# spaCy's tokenizers for these look for word boundaries, and would undo the transcriber's.
_SEGMENTING = ("zh", "ja", "ko", "th", "vi")
ANY_LANGUAGE = "xx"
_COMMON_ENGLISH = ("the", "you", "it", "is", "that", "what", "and", "this", "are", "your", "there", "look")


def corpus_language(records: Sequence[Record], chosen: str | None, log: Log) -> str:
    """The language that the user chose, or else the one that most utterances declare, or else English."""
    if chosen is not None:
        return _TWO_LETTERS.get(chosen.lower(), chosen.lower())
    declared = Counter(record.language for record in records if record.language)
    if not declared and not _could_be_english(records):
        log.caution(
            "The text does not look like English. Name its --language for a better tokenizer.",
            "The language was not stated, so the text was tokenised by rules for any language.",
        )
        return ANY_LANGUAGE
    if not declared:
        log.note("The input does not state its language, so English is assumed (--language).")
        return "en"
    ranked = [code for code, _ in declared.most_common()]
    if len(ranked) > 1:
        mixed = f"The files are in {some_of(ranked)}. All are tokenised as {ranked[0]}."
        log.caution(mixed, mixed)
    return _TWO_LETTERS.get(ranked[0], ranked[0] if ranked[0] in _TWO_LETTERS.values() else ANY_LANGUAGE)


def _could_be_english(records: Sequence[Record]) -> bool:
    """English rules would make "i 'm" of German "im". These words are about a fifth of English speech."""
    words = [word.lower().strip(".,?!") for record in records[:5_000] for word in record.words]
    return len(words) < 200 or 20 * sum(word in _COMMON_ENGLISH for word in words) >= len(words)


def tokenizer_language(language: str, records: Sequence[Record]) -> str:
    if language in _SEGMENTING and all(record.segmented for record in records):
        return ANY_LANGUAGE
    return language
