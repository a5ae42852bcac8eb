"""Records' words to tokens: choose the language, tokenise, and split rows of several sentences."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version

from data_pipelines.records import DAMAGED, Log, Options, Record, some_of
from data_pipelines.tagging import load_spacy_model
from jaxchild.data.tokenizer import Tokenizer, tokenizer_for
from jaxchild.errors import InputError

# spaCy's time grows with the square of a word's length.
MAX_WORD_CHARACTERS = 1_000
# CHAT and childes-db name a language in three letters, and spaCy in two.
_TWO_LETTERS = {
    "afr": "af", "ara": "ar", "ben": "bn", "bul": "bg", "cat": "ca", "ces": "cs", "cmn": "zh", "dan": "da",
    "deu": "de", "ell": "el", "eng": "en", "est": "et", "eus": "eu", "fas": "fa", "fin": "fi", "fra": "fr",
    "gle": "ga", "heb": "he", "hin": "hi", "hrv": "hr", "hun": "hu", "ind": "id", "isl": "is", "ita": "it",
    "jpn": "ja", "kor": "ko", "lav": "lv", "lit": "lt", "msa": "ms", "nld": "nl", "nob": "nb", "nor": "nb",
    "pol": "pl", "por": "pt", "ron": "ro", "rus": "ru", "slk": "sk", "slv": "sl", "spa": "es", "sqi": "sq",
    "srp": "sr", "swe": "sv", "tam": "ta", "tgl": "tl", "tha": "th", "tur": "tr", "ukr": "uk", "urd": "ur",
    "vie": "vi", "zho": "zh",
}  # fmt: skip
# For these languages spaCy finds the word boundaries itself, which would override the transcriber's.
_SEGMENTING = ("zh", "ja", "ko", "th", "vi")
ANY_LANGUAGE = "xx"
_COMMON_ENGLISH = ("the", "you", "it", "is", "that", "what", "and", "this", "are", "your", "there", "look")

_Splitter = Callable[[Record], list[tuple[str, ...]]]


def tokenise(records: list[Record], language: str, options: Options, log: Log) -> tuple[list[Record], dict]:
    """Return the records with their tokens, and the tokenizer's description."""
    if language in _SEGMENTING and all(record.segmented or record.dropped for record in records):
        language = ANY_LANGUAGE
    description = {"name": options.tokenizer or "speech", "language": language}
    tokenize = tokenizer_for(description)
    if options.tokenizer != "whitespace":
        description["spacy"] = version("spacy")
    for record in records:
        if len(record.text) > MAX_WORD_CHARACTERS and any(len(w) > MAX_WORD_CHARACTERS for w in record.words):
            problem = f"a word is longer than {MAX_WORD_CHARACTERS:,} characters, the limit."
            log.damaged(record.file, record.line, problem, "The utterance is left out.")
            record.words, record.dropped = (), record.dropped or DAMAGED
        record.tokens = tuple(map(sys.intern, tokenize(" ".join(record.words))))
    return _split_sentences(records, tokenize, options), description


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
    """Whether at least 5% of the words are `_COMMON_ENGLISH`, which make up about 20% of English speech."""
    # It matters because English rules would split the German "im" into "i 'm".
    words = [word.lower().strip(".,?!") for record in records[:5_000] for word in record.words]
    return len(words) < 200 or 20 * sum(word in _COMMON_ENGLISH for word in words) >= len(words)


def _split_sentences(records: list[Record], tokenize: Tokenizer, options: Options) -> list[Record]:
    def wanted(record: Record) -> bool:
        asked = record.many_sentences if options.split_sentences is None else options.split_sentences
        return asked and bool(record.tokens) and not record.segmented

    if not any(map(wanted, records)):
        return records
    split = _by_model(options.sentence_model, tokenize) if options.sentence_model else _by_punctuation()
    rows = (_share(record, split(record)) if wanted(record) else [record] for record in records)
    return [sentence for row in rows for sentence in row]


def _by_punctuation() -> _Splitter:
    from spacy.lang.lex_attrs import LEX_ATTRS
    from spacy.pipeline import Sentencizer
    from spacy.tokens import Doc
    from spacy.vocab import Vocab

    vocabulary, sentencizer = Vocab(lex_attr_getters=LEX_ATTRS), Sentencizer()

    def split(record: Record) -> list[tuple[str, ...]]:
        document = sentencizer(Doc(vocabulary, words=list(record.tokens or ())))
        return [tuple(token.text for token in sentence) for sentence in document.sents]

    return split


def _by_model(name: str, tokenize: Tokenizer) -> _Splitter:
    nlp = load_spacy_model(name)
    if not nlp("Look. A ball.").has_annotation("SENT_START", require_complete=True):
        raise InputError(f"The spaCy model {name} does not split sentences. Choose one with a parser.")

    def split(record: Record) -> list[tuple[str, ...]]:
        # A sentence may start only at one of the transcript's words, so the tokens stay the same.
        starts = {sentence.start_char for sentence in nlp(" ".join(record.words)).sents}
        sentences: list[list[str]] = []
        offset = 0
        for word in record.words:
            if offset in starts:
                sentences.append([])
            sentences[-1] += tokenize(word)
            offset += len(word) + 1
        return [tuple(sentence) for sentence in sentences]

    return split


def _share(record: Record, sentences: Sequence[tuple[str, ...]]) -> Iterator[Record]:
    """Yield a record for each sentence, with an equal part of the row's time."""
    for index, tokens in enumerate(sentences):
        part = replace(record, tokens=tokens)
        if record.start is not None and record.end is not None:
            step = (record.end - record.start) / len(sentences)
            part.start, part.end = (round(record.start + step * i, 3) for i in (index, index + 1))
        yield part
