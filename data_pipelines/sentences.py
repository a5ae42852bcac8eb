"""Rows that hold several sentences, split by spaCy, with the row's time divided evenly among them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from data_pipelines.options import Options
from data_pipelines.records import Record
from data_pipelines.taggers import load_spacy_model
from jaxchild.data.tokenizer import Tokenizer
from jaxchild.errors import InputError

_Splitter = Callable[[Record], list[tuple[str, ...]]]


def split_sentences(records: list[Record], tokenize: Tokenizer, options: Options) -> list[Record]:
    def wanted(record: Record) -> bool:
        asked = record.many_sentences if options.split_sentences is None else options.split_sentences
        return asked and bool(record.tokens) and not record.segmented

    if not any(map(wanted, records)):
        return records
    split = _by_model(options.sentence_model, tokenize) if options.sentence_model else _by_punctuation()
    return [
        part for record in records for part in (_share(record, split(record)) if wanted(record) else [record])
    ]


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
    for index, tokens in enumerate(sentences):
        part = replace(record, tokens=tokens)
        if record.start is not None and record.end is not None:
            step = (record.end - record.start) / len(sentences)
            part.start, part.end = (round(record.start + step * i, 3) for i in (index, index + 1))
        yield part
