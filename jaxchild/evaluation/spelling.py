"""Turns test sentences and words, as people write them, into a corpus's own tokens."""

import math
import re
import unicodedata
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import cache
from itertools import chain
from typing import Any

from jaxchild.data.tokenizer import CLITICS, TYPOGRAPHY, tokenizer_for

Sentence = tuple[str, ...]
Tokenize = Callable[[str], Sequence[str]]

# Marks that mean the same. CHAT transcripts use ASCII ones in any language, and other texts their own.
_SAME_MARKS = {mark: marks for marks in (".。．｡।۔॥։።", "?？؟፧", "!！", ",，、،") for mark in marks}
_OPENING_MARKS = ("¿", "¡")
_OTHER_MARK = re.compile(f"([{''.join(mark for mark in _SAME_MARKS if not mark.isascii())}¿¡])")
_GREEK_QUESTION = re.compile("(?<=[\u0386-\u03ce]) ?[;\u037e]")
_CLITIC = re.compile(f"({'|'.join(CLITICS)})$")
# Thai, Lao, Burmese, Khmer, kana and Chinese characters, which are written without spaces between words.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003134f]"
)
_SPACED = re.compile(f"{_UNSPACED.pattern} {_UNSPACED.pattern}")
_LONGEST_WORD = 20


def lower_case(word: str) -> str:
    """Lower case with plain quotes. `str.lower` alone would turn İ into two characters, i and a dot."""
    return unicodedata.normalize("NFC", word).translate(TYPOGRAPHY).replace("İ", "i").lower()


def word_in(tokenize: Tokenize, entry: str) -> str:
    """Return a list's entry as the corpus spells it. An entry of several words is only lower-cased."""
    tokens = [token for token in tokenize(entry) if any(map(str.isalnum, token))]
    return tokens[0] if len(tokens) == 1 else lower_case(entry)


def tokens_for(model: Any, texts: Iterable[str]) -> dict[str, Sentence]:
    """Return each text's tokens for a model that has a `vocabulary`, and perhaps its corpus's `tokenizer`."""
    described = getattr(model, "tokenizer", None)
    return tokens_in(model.vocabulary, texts, described=described if isinstance(described, Mapping) else None)


def tokens_in(
    vocabulary: Container[str] | None,
    texts: Iterable[str],
    tokenize: Tokenize = str.split,
    described: Mapping[str, Any] | None = None,
) -> dict[str, Sentence]:
    """Tokenise each text, and respell the tokens that the vocabulary lacks. A known word is never changed.

    With the default `tokenize`, unknown tokens go through the `described` tokenizer, or else are lower-cased.
    """
    tokens = {text: tuple(tokenize(text)) for text in dict.fromkeys(texts)}
    if vocabulary is None:
        return tokens
    unknown = {word for word in set(chain.from_iterable(tokens.values())) if word not in vocabulary}
    if not unknown:
        return tokens
    if "?" in vocabulary and ";" not in vocabulary:
        for text in filter(_GREEK_QUESTION.search, tokens):
            tokens[text] = tuple(tokenize(_GREEK_QUESTION.sub(" ?", text)))
            unknown.update(word for word in tokens[text] if word not in vocabulary)
    retokenize: Tokenize | None = None
    if tokenize is str.split:
        retokenize = tokenizer_for(described) if described else lambda word: [lower_case(word)]
    # Whether the tokenizer leaves punctuation attached to words, as splitting at spaces does.
    leaves_marks = len((retokenize or tokenize)("so?")) == 1

    @cache
    def respelled(word: str, may_segment: bool) -> Sentence:
        found: list[str] = []
        for token in retokenize(word) if retokenize else [word]:
            for piece in filter(None, [token] if token in vocabulary else _OTHER_MARK.split(token)):
                found += _pieces(piece, vocabulary, leaves_marks, may_segment)
        return tuple(found)

    if changed := {word for word in unknown if respelled(word, True) != (word,)}:
        for text, words in tokens.items():
            if not changed.isdisjoint(words):
                # Where the writer has put spaces, an unknown word is not taken for several known ones.
                may_segment = not _SPACED.search(text)
                parts = (respelled(word, may_segment) if word in changed else (word,) for word in words)
                tokens[text] = tuple(chain.from_iterable(parts))
    return tokens


def _pieces(token: str, vocabulary: Container[str], leaves_marks: bool, may_segment: bool) -> list[str]:
    if token in vocabulary:
        return [token]
    if token in _SAME_MARKS:
        return [next((mark for mark in _SAME_MARKS[token] if mark in vocabulary), token)]
    if token in _OPENING_MARKS:
        return []
    if may_segment and _UNSPACED.search(token):
        return _segmented(token, vocabulary)
    if not leaves_marks or not (word := token.rstrip(".?!,;:")):
        return [token]
    marks, straight = token[len(word) :], word.translate(TYPOGRAPHY)
    known = next((each for each in (word, straight) if each in vocabulary), None)
    return [*([known] if known else filter(None, _CLITIC.split(straight))), *marks]


def _segmented(text: str, vocabulary: Container[str]) -> list[str]:
    """Cut text into as few known words as cover most of it. Of equal cuts, the longer word comes first."""
    # For each start: the characters left uncovered, the number of words, and the words.
    best: dict[int, tuple[float, int, list[str]]] = {len(text): (0, 0, [])}
    for start in reversed(range(len(text))):
        best[start] = (math.inf, 0, [])
        for end in range(min(start + _LONGEST_WORD, len(text)), start, -1):
            word, (uncovered, count, rest) = text[start:end], best[end]
            cost = (uncovered + (0 if word in vocabulary else len(word)), count + 1)
            if cost < best[start][:2]:
                best[start] = (*cost, [word, *rest])
    return best[0][2]
