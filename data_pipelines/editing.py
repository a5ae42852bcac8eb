"""What a user names in order to edit a corpus: a dependency pattern, a list, new sentences or a rewrite."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from importlib import resources
from itertools import product, repeat
from pathlib import Path
from typing import Any

import numpy as np

from jaxchild.data.corpus import GET_MORPHOLOGY, MORPHOLOGY, Corpus, Utterance
from jaxchild.data.subsets import name_key
from jaxchild.data.table_file import Entry, TableFile
from jaxchild.data.text import filled_lines, parse_json, parse_toml, read_json, warn
from jaxchild.errors import InputError, describe_failure, first_line, unknown_name
from jaxchild.evaluation.spelling import tokens_in
from jaxchild.runs.plugins import Edit

RANDOM_SHUFFLES = ("shuffle_afresh", "shuffle_fixed", *(f"shuffle_local_{window}" for window in (3, 5, 10)))
SHUFFLES = (*RANDOM_SHUFFLES, "even_odd", "reverse")
# The speaker of every sentence that is added.
ADDED = "(added)"
_COLUMNS = {"utterance": ["utterance", "sentence", "text"], "session": ["session"], "speaker": ["speaker"]}
_LAYERS = {"deps": "relations", "lemmas": "lemmas", "morphs": "features", "tags": "tags"}
_LABEL = {"label": ["label", "group"]}


def users_values(function: Edit, utterances: Iterable[Utterance]) -> Iterator[Any]:
    """Call a user's function on each utterance, and report a failure as bad input."""
    for said in utterances:
        try:
            yield function(said)
        except Exception as error:
            text = " ".join(said.tokens)
            raise InputError(f"Your function failed on '{text}': {describe_failure(error)}") from None


@cache
def constructions() -> dict[str, Any]:
    """The ready-made patterns by name. Each has its `patterns`, and the paradigms that it `targets`."""
    return parse_toml(resources.files(__package__).joinpath("constructions.toml").read_text("utf-8"), "")


def dependency_matches(pattern: str, utterances: Sequence[Utterance]) -> Iterator[set[int]]:
    """For each parsed utterance, the places of the tokens that match.

    `pattern` is a construction's name, or what spaCy's `DependencyMatcher` takes, as JSON or a .json file.
    """
    import spacy
    from spacy.matcher import DependencyMatcher
    from spacy.tokens import Doc

    if not any(any(said.heads or ()) for said in utterances):
        raise InputError(f"The corpus has no heads, which a dependency pattern needs. {GET_MORPHOLOGY}")
    if pattern in constructions():
        patterns = constructions()[pattern]["patterns"]
    elif pattern.lstrip().startswith("["):
        patterns = parse_json(pattern, "remove_pattern")
    elif pattern.lower().endswith(".json"):
        patterns = read_json(Path(pattern))
    else:
        raise unknown_name("construction", pattern, constructions())
    matcher = DependencyMatcher(vocabulary := spacy.blank("xx").vocab, validate=True)
    try:
        matcher.add("pattern", patterns if isinstance(patterns[0], list) else [patterns])
        for said in utterances:
            # spaCy refuses to match on a layer that an utterance has no value in.
            blank = [""] * len(said.tokens)
            filled = {name: [e or "_" for e in getattr(said, own) or blank] for name, own in _LAYERS.items()}
            matches = matcher(Doc(vocabulary, said.tokens, heads=_tree(said), **filled))
            yield {place for _, places in matches for place in places}
    except (ValueError, TypeError, LookupError, AttributeError, re.error) as error:
        cure = "Write it for spaCy's DependencyMatcher, over ORTH, LEMMA, MORPH, DEP and TAG (a word class)."
        raise InputError(f"remove_pattern cannot be used: {first_line(error)} {cure}") from None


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
    if with_labels or file.sheets or path.suffix.lower() in (".csv", ".tsv"):
        columns = ("a column 'label', and " if with_labels else "") + "'utterance', 'session' or 'speaker'"
        raise InputError(f"{path}:1: no header row was found. It needs {columns}.")
    if not (lines := list(filled_lines(file.text, str(path)))):
        raise InputError(f"{path} is empty. Write one utterance on each line.")
    return [Entry(f"{path}:{number}", number, "", {"utterance": text}) for number, text in lines]


def _tokens(entries: Iterable[Entry], corpus: Corpus) -> dict[str, tuple[str, ...]]:
    words = {word for said in corpus.utterances for word in said.tokens}
    return tokens_in(words, (each.cells.get("utterance", "") for each in entries), described=corpus.tokenizer)


def listed_labels(path: Path, corpus: Corpus, with_labels: bool = False) -> dict[Utterance, str]:
    """The utterances that agree with some row of a file in all the cells that it fills, and their labels."""
    entries, found, absent = _entries(path, with_labels), dict[Utterance, str](), []
    tokens, holders = _tokens(entries, corpus), defaultdict[Any, set[Utterance]](set)
    for said, column in product(corpus.utterances, _COLUMNS):
        for key in _keys(column, said.tokens if column == "utterance" else getattr(said, column)):
            holders[key].add(said)
    for place, _, _, cells in entries:
        each_cell = []
        for column in filter(cells.get, _COLUMNS):
            exact, loose = _keys(column, tokens[cells[column]] if column == "utterance" else cells[column])
            each_cell.append(holders[exact] or holders[loose])
            if column != "utterance" and not each_cell[-1]:
                known = {getattr(said, column) for said in corpus.utterances}
                raise InputError(f"{place}: {unknown_name(column, cells[column], known)}")
        if not (matched := set.intersection(*each_cell or [set()])):
            absent.append(place)
        for said in matched:
            if found.setdefault(said, label := cells.get("label", "")) != label:
                raise InputError(f"{place}: an earlier row labels some of these '{found[said]}'. Keep one.")
    if absent:
        warn(f"{absent[0]}: no utterance matches this row.", f"Rows ignored for that: {len(absent):,}.")
    return found


def _keys(column: str, value: Any) -> tuple[Any, Any]:
    """A cell as it is, and as it may have been typed. A spreadsheet takes the session 020305 for a number."""
    loose = wording(value) if column == "utterance" else name_key(value).lstrip("0")
    return (column, value), (column, "loosely", loose)


def wording(words: Iterable[str]) -> str:
    """A sentence without its case, spaces and punctuation, so that two ways to write it are equal."""
    text = "".join(words).casefold()
    return "".join(letter for letter in text if unicodedata.category(letter)[0] not in "PZ") or text


def new_utterances(path: Path, corpus: Corpus) -> dict[str, Utterance]:
    """A file's sentences as training utterances of this corpus, each under its place in the file."""
    tokens = _tokens(entries := _entries(path, with_labels=False), corpus)
    if blank := next((each for each in entries if not tokens[each.cells.get("utterance", "")]), None):
        raise InputError(f"{blank.place}: there is no utterance to add. Write one, or delete the row.")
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
        size = window or len(words)
        parts = [words[start : start + size] for start in range(0, len(words), size)]
        return [part[place] for part in parts for place in fixed(len(part))]

    return rewrite


def rewritten(utterances: Sequence[Utterance], rewrite: Edit) -> Iterator[Utterance]:
    """An utterance that changes loses its tags and its parse, which would no longer fit."""
    for said, words in zip(utterances, users_values(rewrite, utterances), strict=True):
        if not (isinstance(words, list | tuple) and words and all(isinstance(e, str) and e for e in words)):
            raise InputError(f"The rewrite gave {words!r:.60} for {said.tokens}. Return a list of words.")
        bare: dict[str, Any] = dict.fromkeys(("tags", *MORPHOLOGY))
        yield said if tuple(words) == said.tokens else replace(said, tokens=tuple(words), **bare)
