"""Word classes from a model: Stanza as in the paper, or spaCy. Both tag our tokens as they are."""

from collections.abc import Sequence
from typing import Any

from data_pipelines.records import Record
from jaxchild.errors import InputError


def tag_with_model(records: Sequence[Record], tagger: str, model: str | None, language: str) -> str:
    raise InputError("Tagging with a model is not available yet.")


def load_spacy_model(name: str) -> Any:
    raise InputError("spaCy models are not available yet.")
