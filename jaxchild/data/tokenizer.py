"""Text to tokens, the same way for a corpus and for its test sentences."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from itertools import chain
from typing import Any

from jaxchild.errors import InputError, unknown_name

Tokenizer = Callable[[str], list[str]]

UNKNOWN = "<unk>"
CLITICS = ("'s", "n't", "'re", "'ll", "'d", "'m", "'ve")
# Word processors change these as one types. Soft hyphens and zero-width spaces are invisible.
TYPOGRAPHY = str.maketrans(
    {"’": "'", "‘": "'", "“": '"', "”": '"', "…": "...", "\u2010": "-", "\u2011": "-"}
    | dict.fromkeys("\u00ad\u200b\u200e\u200f\u2060\ufeff", "")
)
_AROUND_UNKNOWN = re.compile(f"({UNKNOWN})")
_PLAIN_WORD = re.compile(r"(?<![\w'-])[a-z]+(?![\w-]|'\w)")
_BREAK = re.compile(r"-{2,}|[–—]|\.{2,}|(?<=[a-z])-$")
_ELIDED = re.compile(r"\w+'")
# spaCy takes Dutch "dat." and many other words for abbreviations. Only titles keep their full stop here.
_FULL_STOP = re.compile(r"^(?!(?:dr|mrs?|mme|mlle|sra?|dhr|mevr)\.)([^.]*[^\d.])(?=\.[^\w.]*$)")
# Armenian, Ethiopic and Devanagari ends of sentences, which spaCy leaves on their words.
_OWN_STOP = re.compile("[\u0589\u1362\u1367\u0965]")
# spaCy reads these as contractions that lost their apostrophe.
_REAL_WORDS = ("id", "wed")


def tokenizer_for(description: Mapping[str, Any]) -> Tokenizer:
    """Return a function from a sentence to its tokens, in lower case.

    `description` is `corpus.tokenizer`, so that test sentences are treated as the transcripts were.

    Example:
        >>> tokenizer_for({"name": "speech", "language": "en"})("Don't go.")
        ['do', "n't", 'go', '.']
    """
    name = description.get("name", "")
    if name == "whitespace":
        return lambda text: text.lower().split()
    if name not in ("speech", "spacy"):
        raise unknown_name("tokenizer", str(name), ("speech", "spacy", "whitespace"))
    return _lower_case_tokenizer(name, description.get("language", "en"))


@cache
def paper_tokenizer() -> Tokenizer:
    """Return spaCy's English tokenizer without lower-casing, as in the Zorro protocol of Wang et al.

    Example:
        >>> paper_tokenizer()("Don't go.")
        ['Do', "n't", 'go', '.']
    """
    return _word_by_word(_texts(_blank("en").tokenizer))


def rules_of(name: str, language: str) -> tuple[Any, list[str]]:
    """Return the spaCy tokenizer behind one of ours, and the patterns that cut a word before it does."""
    nlp = _blank(language)
    if not getattr(nlp.tokenizer, "rules", None):  # it segments text that has no spaces
        return _blank("xx").tokenizer, []
    if name == "spacy":
        return nlp.tokenizer, []
    _speech_rules(nlp, language)
    return nlp.tokenizer, [_BREAK.pattern] if language == "en" else [_OWN_STOP.pattern, _FULL_STOP.pattern]


@cache
def _lower_case_tokenizer(name: str, language: str) -> Tokenizer:
    rules = _blank(language)
    split = _texts(rules.tokenizer) if name == "spacy" else _speech_rules(rules, language)

    def split_word(word: str) -> list[str]:
        pieces = _AROUND_UNKNOWN.split(unicodedata.normalize("NFC", word).translate(TYPOGRAPHY))
        tokens = chain.from_iterable([piece] if piece == UNKNOWN else split(piece) for piece in pieces)
        return [_lower(token, language) for token in tokens]

    return _word_by_word(split_word)


def _lower(token: str, language: str) -> str:
    dotted = token.replace("I", "ı").replace("İ", "i") if language in ("tr", "az") else token
    return dotted.lower()


def _word_by_word(split_word: Tokenizer) -> Tokenizer:
    # spaCy never joins across spaces, so each word can be tokenised alone, and remembered.
    remembered = lru_cache(maxsize=2**18)(split_word)
    return lambda text: list(chain.from_iterable(map(remembered, text.split())))


def _texts(spacy_tokenizer: Any) -> Tokenizer:
    return lambda text: [token.text for token in spacy_tokenizer(text) if not token.is_space]


def _blank(language: str) -> Any:
    try:
        import spacy
    except ImportError:
        raise InputError("Tokenising text needs spaCy. Run: pip install spacy") from None
    try:
        return spacy.blank(language)
    except ImportError as error:
        problem = f"spaCy cannot tokenise language '{language}' here: {str(error).splitlines()[0]}"
        raise InputError(f"{problem} If spaces already separate the words, pass --language xx.") from None


def _speech_rules(nlp: Any, language: str) -> Tokenizer:
    """spaCy's rules, without those that misread transcribed speech."""
    from spacy.util import compile_infix_regex, compile_suffix_regex

    tokenizer = nlp.tokenizer
    split = _texts(tokenizer)
    if not getattr(tokenizer, "rules", None):
        return split
    # In speech, "o." is a letter that ends a sentence and not an abbreviation.
    rules = {text: rule for text, rule in tokenizer.rules.items() if not re.fullmatch(r"\w\.|co\.", text)}
    if language != "en":
        tokenizer.rules = rules

        def split_other(word: str) -> list[str]:
            # spaCy's rules differ by case, and a word must not split only where it starts a sentence.
            word = _OWN_STOP.sub(r" \g<0> ", _lower(word, language))
            # CHAT writes "c' est" for "c'est". Both must give "c'".
            return [word] if _ELIDED.fullmatch(word) else split(_FULL_STOP.sub(r"\1 ", word))

        return split_other

    for word in _REAL_WORDS:
        rules.pop(word, None)
    contractions = sorted((text for text in rules if len(rules[text]) > 1), key=lambda text: text.count("'"))
    respelled = {bare: text for text in contractions if (bare := text.replace("'", "")) in rules}
    tokenizer.rules = rules | {text: [{"ORTH": text}] for text in (*CLITICS, "mr.", "mrs.", "ms.", "dr.")}
    # spaCy knows "he'll" but not "Daddy'll".
    suffixes = [*nlp.Defaults.suffixes, *(rf"(?<=\w){clitic}" for clitic in CLITICS)]
    tokenizer.suffix_search = compile_suffix_regex(suffixes).search
    # Keep "night-night" whole; a dash between words still splits.
    infixes = [pattern.replace("(?:-|", "(?:") for pattern in nlp.Defaults.infixes]
    tokenizer.infix_finditer = compile_infix_regex(infixes).finditer

    def split_english(word: str) -> list[str]:
        # spaCy would leave "the--" whole, and "gonna" in "wait--gonna".
        spaced = _BREAK.sub(r" \g<0> ", word.lower())
        return split(_PLAIN_WORD.sub(lambda bare: respelled.get(bare[0], bare[0]), spaced))

    return split_english
