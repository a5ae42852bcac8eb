"""Word classes from a model: Stanza as in the paper, or spaCy. Both tag our tokens as they are."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from data_pipelines.records import UNKNOWN, Record, SourceTag
from data_pipelines.word_classes import class_of_penn, class_of_universal
from jaxchild.errors import InputError

_Sentences = Sequence[tuple[str, ...]]
_CHUNK = 2_000


class _Tag(NamedTuple):
    universal: str
    specific: str  # Penn's, in an English model


def tag_with_model(records: Sequence[Record], tagger: str, model: str | None, language: str) -> str:
    """Give every record `tags`, and return the name and version of what made them."""
    sentences = list(dict.fromkeys(record.tokens or () for record in records))
    name, tagged = (_stanza if tagger == "stanza" else _spacy)(sentences, model, language)
    classes = {
        tokens: tuple(_word_class(token, tag, language) for token, tag in zip(tokens, tags, strict=True))
        for tokens, tags in zip(sentences, tagged, strict=True)
    }
    if not any(tag.universal or tag.specific for tags in tagged for tag in tags):
        raise InputError(f"{name} gives no parts of speech. Choose another --tagger-model.")
    for record in records:
        record.tags = classes[record.tokens or ()]
    return name


def _word_class(token: str, tag: _Tag, language: str) -> str:
    if token == UNKNOWN:
        return "other"
    if language == "en" and tag.specific not in ("", "_", tag.universal):
        return class_of_penn(tag.specific)
    return class_of_universal(SourceTag(tag.universal), token, english=language == "en")


def load_spacy_model(name: str) -> Any:
    import spacy

    try:
        return spacy.load(name, exclude=["ner", "lemmatizer"])
    except (OSError, ValueError) as error:
        if Path(name).exists():
            raise InputError(f"{name} is not a spaCy model that loads: {_first_line(error)}") from None
        raise InputError(
            f"The spaCy model '{name}' is neither installed nor a folder. "
            f"Run: python -m spacy download {name}"
        ) from None


def _spacy(sentences: _Sentences, model: str | None, language: str) -> tuple[str, list[list[_Tag]]]:
    from spacy.tokens import Doc

    if model is None and language != "en":
        raise InputError(f"Name a spaCy model for language '{language}' with --tagger-model.")
    nlp = load_spacy_model(model or "en_core_web_sm")
    if nlp.lang not in (language, "xx"):
        raise InputError(f"The model is for '{nlp.lang}' and the corpus is in '{language}'. See --language.")
    documents = nlp.pipe((Doc(nlp.vocab, words=list(tokens)) for tokens in sentences), disable=["parser"])
    tags = [[_Tag(token.pos_, token.tag_) for token in document] for document in documents]
    return f"spaCy {nlp.lang}_{nlp.meta['name']} {nlp.meta['version']}", tags


def _stanza(sentences: _Sentences, model: str | None, language: str) -> tuple[str, list[list[_Tag]]]:
    try:
        import stanza
    except ImportError:
        raise InputError(
            "Stanza is not installed. In the project's folder, run: pip install '.[stanza]'"
        ) from None
    if model is None:
        source = {"download_method": "reuse_resources"}
    elif (Path(model) / "resources.json").is_file():
        source = {"download_method": "none", "dir": model}
    else:
        raise InputError(f"{model} has no resources.json. Give the folder that stanza.download filled.")
    try:
        with _tensors_only():
            pipeline = stanza.Pipeline(
                language, processors="tokenize,pos", tokenize_pretokenized=True, verbose=False, **source
            )
    except Exception as error:  # Stanza passes on whatever requests, PyTorch and json raise
        raise InputError(
            f"Stanza could not load '{language}' from {model or 'its hub'} ({_first_line(error)}). "
            "With a network, run stanza.download, and give the folder that it fills as --tagger-model."
        ) from None
    tags = [
        [_Tag(word.upos or "", word.xpos or "") for word in sentence.words]
        for start in range(0, len(sentences), _CHUNK)
        for sentence in pipeline([list(tokens) for tokens in sentences[start : start + _CHUNK]]).sentences
    ]
    return f"Stanza {stanza.__version__} {language} {Path(pipeline.config['pos_model_path']).stem}", tags


@contextmanager
def _tensors_only() -> Iterator[None]:
    """Older versions of Stanza unpickle a file that is not plain tensors, which runs any code in it."""
    name = "TORCH_FORCE_WEIGHTS_ONLY_LOAD"
    before = os.environ.get(name)
    os.environ[name] = "1"
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"
