"""Each token's word class, from the transcript's own tags or from Stanza or spaCy, which also parse.

The classes are those of Wang et al., which are groups of Penn tags.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, partial
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from data_pipelines.records import Log, Options, Record, SourceTag, WordTags
from jaxchild.data.tokenizer import CLITICS, UNKNOWN, Tokenizer, tokenizer_for
from jaxchild.errors import InputError, first_line

_PENN_PREFIXES = {"NN": "noun", "VB": "verb", "JJ": "adjective", "RB": "adverb", "CD": "cardinal"}
_PENN_FUNCTION = frozenset(
    ["CC", "DT", "EX", "IN", "MD", "PDT", "POS", "PRP", "PRP$", "RP", "TO", "WDT", "WP", "WP$", "WRB"]
)

_UNIVERSAL = {
    "NOUN": "noun", "PROPN": "noun", "VERB": "verb", "AUX": "verb", "ADJ": "adjective", "ADV": "adverb",
    "NUM": "cardinal", "ADP": "function", "CCONJ": "function", "SCONJ": "function", "DET": "function",
    "PRON": "function", "PART": "function",
}  # fmt: skip

# The categories of CLAN's MOR grammars. A subcategory that is not listed follows its category.
_MOR = {
    "n": "NOUN", "v": "VERB", "part": "VERB", "ger": "VERB", "cop": "AUX", "aux": "AUX", "mod": "AUX",
    "adj": "ADJ", "adv": "ADV", "neg": "ADV", "post": "ADV", "num": "NUM", "det:num": "NUM", "det": "DET",
    "art": "DET", "qn": "DET", "pro": "PRON", "rel": "PRON", "prep": "ADP", "prepart": "ADP", "conj": "SCONJ",
    "comp": "SCONJ", "coord": "CCONJ", "inf": "PART", "poss": "PART", "ptl": "PART",
}  # fmt: skip
# Pieces of "gonna", "hafta" and the like. Automatic %mor tiers mistag them, so their tags are ignored.
_CONTRACTED = {
    **dict.fromkeys(("gon", "wanna", "hafta", "hasta", "hadta", "sposta", "useta"), "verb"),
    **dict.fromkeys(("na", "ta"), "function"),
}

ENGLISH_ENDINGS = frozenset((*CLITICS, "'", "na", "ta"))

_Sentences = Sequence[tuple[str, ...]]
_CHUNK = 2_000


def _by_word(word_class: str, categories: str, words: str) -> dict[tuple[str, str], str]:
    return {(category, word): word_class for category in categories.split() for word in words.split()}


# Where Penn's conventions for English differ from those of UD or MOR.
_ENGLISH = {
    **_by_word("function", "AUX", "can ca could will wo 'll would 'd shall sha should may might must ought"),
    **_by_word("function", "ADV", "how when where why whenever wherever all both"),
    **_by_word("adverb", "PART AUX", "not n't"),
    **_by_word("adverb", "NOUN", "here there"),
    **_by_word("adverb", "PRON", "here"),
    **_by_word("adjective", "DET", "many much more most few less other several same"),
    **_by_word("noun", "PRON", "one ones none something anything nothing everything"),
    **_by_word("noun", "PRON", "someone anyone everyone somebody anybody nobody everybody"),
}


class _Tagged(NamedTuple):
    """What a model says of one token. It leaves empty what it does not know."""

    universal: str
    specific: str  # in English, Penn's tag
    lemma: str
    features: str
    relation: str
    head: int | None


_Tags = list[list[_Tagged]]


class _Class(NamedTuple):
    name: str
    # False for a retraced word or a part of a compound, which takes the class that it has elsewhere, if any.
    certain: bool = True


def add_tags(
    records: list[Record], tokenizer: Mapping[str, Any], language: str, options: Options, log: Log
) -> str | None:
    """Give the records their `tags`, and return the name of the tags' source."""
    if options.tagger == "none":
        for record in records:
            record.tags = None
        return None
    if options.tagger != "corpus":
        return _tag_with_model(records, options.tagger, options.tagger_model, language, log)
    for record in records:
        if record.tag_problem:
            log.damaged(record.file, record.line, record.tag_problem, "The text is kept without tags.")
    if any(record.word_tags is not None for record in records):
        _align_tags(records, tokenizer_for(tokenizer), english=language == "en")
    return ", ".join(sorted({record.tag_source for record in records if record.tags is not None})) or None


def is_word(token: str) -> bool:
    return token != UNKNOWN and any(map(str.isalnum, token))


def class_of_penn(tag: str) -> str:
    return "function" if tag in _PENN_FUNCTION else _PENN_PREFIXES.get(tag[:2], "other")


def class_of_universal(tag: SourceTag, token: str, *, english: bool) -> str:
    usual = _UNIVERSAL.get(tag.category, "other")
    # English MOR also calls "do", "have to" and the like modals, and Penn does not.
    if tag.modal and not english and tag.lemma not in ("do", "have"):
        return "function"
    if not english or (token == "'d" and tag.lemma in ("do", "have")):
        return usual
    return _ENGLISH.get((tag.category, token), usual)


def tag_of_mor(category: str, *, ud_style: bool) -> SourceTag:
    """`part` is a particle in UD-style %mor and a participle in the classic kind, so the style matters."""
    bare = category.rpartition("#")[2].lower()  # un#v is a verb with a prefix
    universal = category.upper() if ud_style else _MOR.get(bare) or _MOR.get(bare.partition(":")[0], "X")
    return SourceTag(universal, modal=category.partition(":")[0] == "mod")


def is_ud_style(categories: set[str]) -> bool:
    return not categories.isdisjoint(("noun", "verb", "pron", "adp", "propn", "intj", "cconj", "sconj"))


def _align_tags(records: Sequence[Record], tokenize: Tokenizer, *, english: bool) -> None:
    """Spread the tags of each record's words over its tokens."""

    @cache
    def classes_of(word: str, tags: WordTags, in_english: bool) -> list[_Class]:
        return _word_classes(tokenize(word), tags, in_english)

    seen: dict[str, Counter[str]] = defaultdict(Counter)
    tagged = []
    for record in records:
        if record.word_tags is None or record.tokens is None:
            continue
        words = zip(record.words, record.word_tags, strict=True)
        spoken = record.spoken_language
        in_english = spoken == "eng" if spoken else english or record.language == "eng"
        classes = [found for word, tags in words for found in classes_of(word, tags, in_english)]
        pairs = list(zip(record.tokens, classes, strict=True))
        for token, found in pairs:
            if found.certain:
                seen[token][found.name] += 1
        tagged.append((record, pairs))
    commonest = {token: counts.most_common(1)[0][0] for token, counts in seen.items()}
    for record, pairs in tagged:
        nearby = {token: found.name for token, found in reversed(pairs) if found.certain}
        record.tags = tuple(
            found.name if found.certain else nearby.get(token) or commonest.get(token, found.name)
            for token, found in pairs
        )


def _word_classes(tokens: list[str], tags: WordTags, english: bool) -> list[_Class]:
    """A class for each token of one word of the transcript."""
    classes = [_Class("other", certain=not is_word(token)) for token in tokens]
    places = [i for i, token in enumerate(tokens) if is_word(token) or (english and i and token == "'")]
    if not tags or not places:
        return classes

    def class_at(place: int, tag: SourceTag) -> str:
        return class_of_universal(tag, tokens[place], english=english)

    left = list(tags)
    while english and len(places) > 1 and tokens[places[-1]] in ENGLISH_ENDINGS:
        place = places.pop()
        own = left.pop() if len(left) > 1 else _untagged_ending(tokens[place], tokens[place - 1], left[0])
        classes[place] = _Class(class_at(place, own))
    if len(places) > 1 and len(left) == 1 and len(places) == len(left[0].parts):
        left = list(map(SourceTag, left[0].parts))
    if len(places) == 1 or len(places) == len(left):
        for place, tag in zip(places, left, strict=False):
            classes[place] = _Class(class_at(place, tag))
    else:  # one tag for "a_lot_of" or "teddy_bear": only a final noun is sure to share it
        for place in places:
            name = class_at(place, left[0])
            head = place == places[-1] and tokens[place] != "you"  # %mor calls "thank_you" a noun
            classes[place] = _Class(name, certain=name == "noun" and head)
    if english:
        for place, token in enumerate(tokens):
            if (contracted := _CONTRACTED.get(token)) and (token not in ("na", "ta") or place):
                classes[place] = _Class(contracted)
        if tokens == ["got", "ta"]:
            classes[0] = _Class("verb")
        elif tokens == ["can", "not"]:
            classes = [_Class("function"), _Class("adverb")]
    return classes


def _untagged_ending(ending: str, host: str, host_tag: SourceTag) -> SourceTag:
    """Guess a clitic's tag. childes-db leaves all clitics untagged, and older %mor tiers the possessive."""
    possessive = ending == "'" or (ending == "'s" and host_tag.category in ("NOUN", "PROPN", "ADJ"))
    return SourceTag("PART" if possessive or (host, ending) == ("let", "'s") else "AUX")


def _tag_with_model(
    records: Sequence[Record], tagger: str, model: str | None, language: str, log: Log
) -> str:
    """Give every record `tags` and morphology, and return the name and version of what made them."""
    sentences = list(dict.fromkeys(record.tokens or () for record in records))
    name, tagged = (_stanza if tagger == "stanza" else _spacy)(sentences, model, language)
    given = {field for field in _Tagged._fields if any(getattr(t, field) for tags in tagged for t in tags)}
    if not given & {"universal", "specific"}:
        raise InputError(f"{name} gives no parts of speech. Choose another --tagger-model.")
    if lacking := [field for field in ("lemma", "features", "relation") if field not in given]:
        log.note(f"{name} gives a word no {' or '.join(lacking)}, so only the transcripts' own are kept.")
    # The transcripts' own parse stays, and one corpus never mixes two schemes of relations.
    parses = "relation" in given and not any(record.relations for record in records)
    tags_of = dict(zip(sentences, tagged, strict=True))
    for record in records:
        tokens = record.tokens or ()
        universal, specific, lemmas, features, relations, heads = zip(*tags_of[tokens], strict=True)
        record.tags = tuple(
            _word_class(*tags, language) for tags in zip(tokens, universal, specific, strict=True)
        )
        record.lemmas = tuple(map(str.lower, lemmas)) if "lemma" in given else record.lemmas
        record.features = features if "features" in given else record.features
        if parses:
            record.relations, record.heads = tuple(map(str.lower, relations)), heads
    return name


@cache
def _word_class(token: str, universal: str, specific: str, language: str) -> str:
    if token == UNKNOWN:
        return "other"
    if language == "en" and specific not in ("", "_", universal):
        return class_of_penn(specific)
    return class_of_universal(SourceTag(universal), token, english=language == "en")


def load_spacy_model(name: str) -> Any:
    import spacy

    try:
        return spacy.load(name, exclude=["ner"])
    except (OSError, ValueError) as error:
        if Path(name).exists():
            raise InputError(f"{name} is not a spaCy model that loads: {first_line(error)}") from None
        cure = f"Run: python -m spacy download {name}"
        raise InputError(f"The spaCy model '{name}' is neither installed nor a folder. {cure}") from None


def _spacy(sentences: _Sentences, model: str | None, language: str) -> tuple[str, _Tags]:
    from spacy.tokens import Doc

    if model is None and language != "en":
        raise InputError(f"Name a spaCy model for language '{language}' with --tagger-model.")
    nlp = load_spacy_model(model or "en_core_web_sm")
    if nlp.lang not in (language, "xx"):
        raise InputError(f"The model is for '{nlp.lang}' and the corpus is in '{language}'. See --language.")
    # Each utterance is one sentence, or the parser would give it several roots.
    documents = nlp.pipe(
        Doc(nlp.vocab, words=list(tokens), sent_starts=[not place for place in range(len(tokens))])
        for tokens in sentences
    )

    def described(token: Any) -> _Tagged:
        head = None if not token.dep_ else 0 if token.head == token else token.head.i + 1
        return _Tagged(token.pos_, token.tag_, token.lemma_, str(token.morph), token.dep_, head)

    tags = [list(map(described, document)) for document in documents]
    return f"spaCy {nlp.lang}_{nlp.meta['name']} {nlp.meta['version']}", tags


def _stanza(sentences: _Sentences, model: str | None, language: str) -> tuple[str, _Tags]:
    from unittest.mock import patch

    try:
        import stanza
    except ImportError:
        cure = "In the project's folder, run: pip install '.[stanza]'"
        raise InputError(f"Stanza is not installed. {cure}") from None
    if model is None:
        source = {"download_method": "reuse_resources"}
    elif (Path(model) / "resources.json").is_file():
        source = {"download_method": "none", "dir": model}
    else:
        raise InputError(f"{model} has no resources.json. Give the folder that stanza.download filled.")
    load = partial(stanza.Pipeline, language, tokenize_pretokenized=True, verbose=False, **source)
    try:
        # Older versions of Stanza would unpickle a file that is not plain tensors, and run any code in it.
        with patch.dict(os.environ, TORCH_FORCE_WEIGHTS_ONLY_LOAD="1"):
            try:
                pipeline = load(processors="tokenize,pos,lemma,depparse")
            except Exception:  # the folder may hold only a tagger, which the summary then says
                pipeline = load(processors="tokenize,pos")
    except Exception as error:  # Stanza passes on whatever requests, PyTorch and json raise
        raise InputError(
            f"Stanza could not load '{language}' from {model or 'its hub'} ({first_line(error)}). "
            "With a network, run stanza.download, and give the folder that it fills as --tagger-model."
        ) from None
    fields = attrgetter("upos", "xpos", "lemma", "feats", "deprel")
    tags = [
        [_Tagged._make((*(text or "" for text in fields(word)), word.head)) for word in sentence.words]
        for start in range(0, len(sentences), _CHUNK)
        for sentence in pipeline([list(tokens) for tokens in sentences[start : start + _CHUNK]]).sentences
    ]
    return f"Stanza {stanza.__version__} {language} {Path(pipeline.config['pos_model_path']).stem}", tags
