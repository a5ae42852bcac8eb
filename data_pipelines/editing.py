"""What a user names in order to edit a corpus: a dependency pattern, a list, new sentences or a rewrite."""

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from importlib import resources
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numpy as np

from jaxchild.data.corpus import GET_MORPHOLOGY, MORPHOLOGY, Corpus, Utterance
from jaxchild.data.subsets import name_key
from jaxchild.data.table_file import Entry, TableFile
from jaxchild.data.text import filled_lines, parse_json, parse_toml, read_json
from jaxchild.errors import InputError, describe_failure, first_line, unknown_name
from jaxchild.evaluation.spelling import tokens_in
from jaxchild.runs.plugins import Edit

SHUFFLES = (
    "shuffle_afresh",
    "shuffle_fixed",
    "shuffle_local_3",
    "shuffle_local_5",
    "shuffle_local_10",
    "even_odd",
    "reverse",
)
# The speaker of every sentence that is added.
ADDED = "(added)"
_COLUMNS = {"utterance": ["utterance", "sentence", "text"], "session": ["session"], "speaker": ["speaker"]}
_LABEL = {"label": ["label", "group"]}


def users_values(function: Edit, utterances: Iterable[Utterance]) -> Iterator[Any]:
    """Call a user's function on each utterance, and report a failure as bad input."""
    for said in utterances:
        try:
            yield function(said)
        except Exception as error:
            raise InputError(
                f"Your function failed on '{' '.join(said.tokens)}': {describe_failure(error)}"
            ) from None


@cache
def constructions() -> dict[str, Any]:
    """The ready-made patterns by name. Each has its `patterns`, and the paradigms that it `targets`."""
    return parse_toml(resources.files(__package__).joinpath("constructions.toml").read_text("utf-8"), "")


def dependency_matches(pattern: str, utterances: Sequence[Utterance]) -> Iterator[set[int]]:
    """For each parsed utterance, the places of the tokens that match.

    `pattern` is a construction's name, or what spaCy's `DependencyMatcher` takes, as JSON or a .json file.
    """
    from spacy.attrs import LOWER
    from spacy.matcher import DependencyMatcher
    from spacy.tokens import Doc
    from spacy.vocab import Vocab

    if not any(any(said.heads or ()) for said in utterances):
        raise InputError(f"The corpus has no heads, which a dependency pattern needs. {GET_MORPHOLOGY}")
    if pattern in constructions():
        patterns = constructions()[pattern]["patterns"]
    elif pattern.lstrip().startswith("[") or pattern.lower().endswith(".json"):
        patterns = (
            parse_json(pattern, "remove_pattern") if pattern.lstrip()[0] == "[" else read_json(Path(pattern))
        )
    else:
        raise unknown_name("construction", pattern, constructions())
    matcher = DependencyMatcher(vocabulary := Vocab({LOWER: str.lower}), validate=True)
    try:
        matcher.add("pattern", patterns if isinstance(patterns[0], list) else [patterns])
    except (ValueError, TypeError, LookupError, AttributeError, re.error) as error:
        raise InputError(
            f"remove_pattern is not a pattern of spaCy's DependencyMatcher: {first_line(error)}"
        ) from None
    for said in utterances:
        layers = {"deps": said.relations, "lemmas": said.lemmas, "morphs": said.features, "tags": said.tags}
        # spaCy refuses to match on a layer that an utterance has no value in.
        filled = {
            name: [each or "_" for each in own or [""] * len(said.tokens)] for name, own in layers.items()
        }
        doc = Doc(vocabulary, said.tokens, heads=_tree(said), **filled)
        yield set(chain.from_iterable(places for _, places in matcher(doc)))


def _tree(said: Utterance) -> list[int]:
    """Heads as spaCy counts them. A token without one, or one that closes a circle, is its own head."""
    heads = list(range(len(said.tokens)))
    for place, head in enumerate(said.heads or ()):
        top = head - 1 if head else place
        while heads[top] != top:
            top = heads[top]
        heads[place] = head - 1 if head and top != place else place
    return heads


def _entries(path: Path, with_labels: bool) -> list[Entry]:
    """A table with any of `_COLUMNS`, or else an utterance on each line."""
    file, label = TableFile(path), _LABEL if with_labels else {}
    for name, headers in _COLUMNS.items():
        if file.has_header({name: headers} | label):
            return file.entries({name: headers} | label, _COLUMNS)
    if with_labels or file.sheets:
        columns = ("a column 'label', and " if with_labels else "") + "'utterance', 'session' or 'speaker'"
        raise InputError(f"{path}:1: no header row was found. It needs {columns}.")
    lines = [
        Entry(f"{path}:{at}", at, "", {"utterance": text}) for at, text in filled_lines(file.text, str(path))
    ]
    if not lines:
        raise InputError(f"{path} is empty. Write one utterance on each line.")
    return lines


def _tokens(entries: Iterable[Entry], corpus: Corpus) -> dict[str, tuple[str, ...]]:
    words = {word for said in corpus.utterances for word in said.tokens}
    return tokens_in(words, (each.cells.get("utterance", "") for each in entries), described=corpus.tokenizer)


def listed_labels(path: Path, corpus: Corpus, with_labels: bool = False) -> dict[Utterance, str]:
    """The utterances that agree with some row of a file in all the cells that it fills, and their labels."""
    entries, found, absent = _entries(path, with_labels), dict[Utterance, str](), []
    tokens, holders = _tokens(entries, corpus), dict[tuple[str, str], set[Utterance]]()
    for said in corpus.utterances:
        for key in (
            ("utterance", wording(said.tokens)),
            ("session", _name(said.session)),
            ("speaker", _name(said.speaker)),
        ):
            holders.setdefault(key, set()).add(said)
    for place, _, _, cells in entries:
        keys = [
            (name, wording(tokens[cells[name]]) if name == "utterance" else _name(cells[name]))
            for name in _COLUMNS
            if cells.get(name)
        ]
        if unknown := [name for name, value in keys if name != "utterance" and (name, value) not in holders]:
            known = {getattr(said, unknown[0]) for said in corpus.utterances}
            raise InputError(f"{place}: {unknown_name(unknown[0], cells[unknown[0]], known)}")
        matched = set.intersection(*(holders.get(key, set()) for key in keys)) if keys else set()
        absent += [] if matched else [place]
        for said in matched:
            if found.setdefault(said, label := cells.get("label", "")) != label:
                raise InputError(
                    f"{place}: an earlier row gave some of these the label '{found[said]}'. Keep one."
                )
    if absent:
        warnings.warn(
            f"{absent[0]}: no utterance matches this row. In all, {len(absent):,} rows match none.",
            stacklevel=2,
        )
    return found


def _name(name: str) -> str:
    # A spreadsheet takes the session 020305 for a number.
    return name_key(name).lstrip("0")


def wording(words: Iterable[str]) -> str:
    """A sentence without its case, spaces and punctuation, so that two ways to write it are equal."""
    return "".join(filter(str.isalnum, text := "".join(words).casefold())) or text


def new_utterances(path: Path, corpus: Corpus) -> dict[str, Utterance]:
    """A file's sentences as training utterances of this corpus, each under its place in the file."""
    entries = [each for each in _entries(path, with_labels=False) if each.cells.get("utterance")]
    tokens = _tokens(entries, corpus)
    return {e.place: Utterance(tokens[e.cells["utterance"]], "train", ADDED, path.name) for e in entries}


def check_not_tested(added: Iterable[tuple[str, Utterance]], tests: Iterable[str]) -> None:
    """Refuse an added utterance, given with its place, that is also a test item."""
    places = {wording(said.tokens): place for place, said in added}
    if places and (text := next((each for each in tests if wording(each) in places), None)):
        raise InputError(f"{places[wording(text)]}: '{text}' is both added and a test item. Keep it as one.")


def shuffle(name: str, draw: int) -> Edit:
    """One of Kallini et al.'s (2024) languages. A fixed shuffle has one order for each length."""
    random, window = np.random.RandomState([draw]), int(name.rpartition("_")[2]) if "local" in name else 0

    @cache
    def fixed(length: int) -> list[int]:
        # The order that changes nothing is drawn again: in windows of 3, it would be one language in six.
        orders = map(np.random.RandomState([draw, length]).permutation, repeat(length))
        return next(order.tolist() for order in orders if length < 3 or (np.diff(order) < 0).any())

    def rewrite(said: Utterance) -> Sequence[str]:
        words = said.tokens
        if name in ("even_odd", "reverse"):
            return words[::-1] if name == "reverse" else words[::2] + words[1::2]
        if name == "shuffle_afresh":
            return [words[place] for place in random.permutation(len(words))]
        parts = (
            [words[start : start + window] for start in range(0, len(words), window)] if window else [words]
        )
        return [part[place] for part in parts for place in fixed(len(part))]

    return rewrite


def rewritten(utterances: Sequence[Utterance], rewrite: Edit) -> Iterator[Utterance]:
    """An utterance that changes loses its tags and its parse, which would no longer fit."""
    for said, words in zip(utterances, users_values(rewrite, utterances), strict=True):
        if not (isinstance(words, list | tuple) and words and all(isinstance(e, str) and e for e in words)):
            raise InputError(
                f"The rewrite gave {words!r:.60} for '{' '.join(said.tokens)}'. Return a list of words."
            )
        bare: dict[str, Any] = dict.fromkeys(("tags", *MORPHOLOGY))
        yield said if tuple(words) == said.tokens else replace(said, tokens=tuple(words), **bare)
