"""Judging a model's outputs: exact match, and which rule it followed to form a question or a tense."""

from collections import defaultdict
from collections.abc import Container, Hashable, Sequence
from typing import Any, NamedTuple

from jaxchild.errors import InputError
from jaxchild.evaluation.statistics import mean_of_shares

Words = Sequence[str]


class Verb(NamedTuple):
    singular: str
    plural: str
    past: str


def _with_s(word: str) -> str:
    return word + ("es" if word.endswith("s") else "s")


def _verbs(*stems: str) -> tuple[Verb, ...]:
    irregular = {"sleep": "slept", "swim": "swam", "eat": "ate", "read": "read"}
    return tuple(
        Verb(_with_s(stem), stem, irregular.get(stem, stem.removesuffix("e") + "ed")) for stem in stems
    )


# The words of the two tasks of McCoy, Frank & Linzen (2020).
_SINGULARS = (
    "newt orangutan peacock quail raven salamander tyrannosaurus unicorn vulture walrus xylophone yak zebra"
)
NOUNS = tuple((noun, _with_s(noun)) for noun in _SINGULARS.split())
DETERMINERS = ("her", "my", "our", "some", "the", "your")
PREPOSITIONS = ("above", "around", "behind", "below", "by", "near", "upon", "with")
PRONOUNS = ("that", "who")
AUXILIARIES = (("does", "doesn't"), ("do", "don't"))
INTRANSITIVE = _verbs("change", "eat", "giggle", "move", "read", "sleep", "smile", "swim", "wait")
TRANSITIVE = _verbs(
    "accept", "admire", "amuse", "applaud", "comfort", "confuse", "entertain", "high_five", "remember"
)
_VERBS = (*INTRANSITIVE, *TRANSITIVE)
_CLASSES = {
    **dict.fromkeys(DETERMINERS, "determiner"),
    **dict.fromkeys(PREPOSITIONS, "preposition"),
    **dict.fromkeys(PRONOUNS, "pronoun"),
    **{form: "noun" for forms in NOUNS for form in forms},
    **{form: "verb" for forms in _VERBS for form in forms},
    ".": "stop",
}
_OTHER_NUMBER = {verb[number]: verb[1 - number] for verb in _VERBS for number in (0, 1)}


class ExactMatch(NamedTuple):
    """`low` and `high` are a 95% interval over items."""

    items: int
    right: int
    accuracy: float
    low: float
    high: float


class QuestionOutcome(NamedTuple):
    """`fronted` and `deleted` tell "move main" from "move first" only where `auxiliaries_differ`."""

    exact: bool
    auxiliaries_differ: bool
    fronted: str
    """main, first, another auxiliary, or no auxiliary."""
    deleted: str
    """main, first, none, or other if the rest of the output is none of those."""
    keeps_length: bool
    keeps_subsequence: bool
    """Whether the output, after any fronted auxiliary, has only the sentence's words, in their order."""


def exact_match(
    outputs: Sequence[Words], targets: Sequence[Words], groups: Sequence[Hashable] | None = None
) -> dict[Any, ExactMatch]:
    """Return the share of `outputs` that equal their `targets`, as an `ExactMatch` for each group.

    Each output and target is a list of words, or a string with spaces between them. `groups` has a label for
    each item. Without it, the one key is "all".

    Example:
        >>> exact_match(["C B A", "A B"], ["C B A", "B A"])["all"].accuracy
        0.5
    """
    groups = ["all"] * len(targets) if groups is None else groups
    if not len(outputs) == len(targets) == len(groups) > 0:
        sizes = f"{len(outputs)} outputs, {len(targets)} targets and {len(groups)} groups"
        raise InputError(f"Got {sizes}. Give one of each per item.")
    marks = defaultdict(list)
    for output, target, group in zip(outputs, targets, groups, strict=True):
        marks[group].append(_words(output) == _words(target))
    return {
        group: ExactMatch(len(own), sum(own), *mean_of_shares([sum(own)], [len(own)]))
        for group, own in marks.items()
    }


def judge_question(
    declarative: Words, question: Words, output: Words, auxiliaries: Container[str]
) -> QuestionOutcome:
    """Return which auxiliary an output fronted and which it deleted, and what it keeps of the input.

    Args:
        declarative: the input, without its cue. The first auxiliary is the first in it.
        question: the right answer. The main auxiliary is the one that it starts with.
        output: what the model wrote.
        auxiliaries: the words that can be fronted.

    Example:
        >>> said, asked = "the boy who can cough will laugh", "will the boy who can cough laugh"
        >>> outcome = judge_question(said, asked, "can the boy who cough will laugh", {"can", "will"})
        >>> outcome.fronted, outcome.deleted
        ('first', 'first')
    """
    exact = _words(output) == _words(question)
    source, target, written = (_unpunctuated(each) for each in (declarative, question, output))
    if not source or not target:
        raise InputError("The declarative and its question must each have words.")
    place = next((place for place, word in enumerate(source) if word in auxiliaries), None)
    first = None if place is None else source[place]
    opening = written[0] if written and written[0] in auxiliaries else None
    fronted = {first: "first", target[0]: "main", None: "no auxiliary"}.get(opening, "another auxiliary")
    rest = written if opening is None else written[1:]
    without_first = source if place is None else source[:place] + source[place + 1 :]
    # If two keys are equal the later wins: a question with "do" rightly deletes nothing, and is "main".
    deleted = {without_first: "first", source: "none", target[1:]: "main"}.get(rest, "other")
    keeps_subsequence = bool(rest) and any(_is_subsequence(rest, whole) for whole in (source, target[1:]))
    differ, keeps_length = first not in (None, target[0]), len(written) == len(target)
    return QuestionOutcome(exact, differ, fronted, deleted, keeps_length, keeps_subsequence)


def judge_tense(target: Sequence[str], output: Sequence[str]) -> str:
    """Say which rule an output follows, where the main verb's nearest noun and its subject differ in number.

    Return "subject" if the model's `output` has the parts of speech and the main verb of `target`, the right
    answer; "nearest" if it has those parts of speech and that verb in the other number; and else "other".

    Example:
        >>> judge_tense("my yak by the newts swims .", "my yak by the ravens swim .")
        'nearest'
    """
    wanted, written = _words(target), _words(output)
    if (place := main_verb_place(wanted)) is None:
        raise InputError(f"'{' '.join(wanted)}' is not a present-tense sentence in McCoy et al.'s words.")
    if list(map(_CLASSES.get, written)) != list(map(_CLASSES.get, wanted)):
        return "other"
    return {wanted[place]: "subject", _OTHER_NUMBER[wanted[place]]: "nearest"}.get(written[place], "other")


def main_verb_place(target: Sequence[str]) -> int | None:
    """Return where a present-tense sentence of the task has its main verb, or None for any other sentence."""
    classes = [_CLASSES.get(word) for word in target]
    verbs = [place for place, name in enumerate(classes) if name == "verb"]
    if classes[2:3] == ["pronoun"]:
        verbs = verbs[1:]  # the first is that of the subject's relative clause
    return verbs[0] if verbs and all(classes) and target[verbs[0]] in _OTHER_NUMBER else None


def _words(sentence: Words) -> tuple[str, ...]:
    return tuple(sentence.split() if isinstance(sentence, str) else sentence)


def _unpunctuated(sentence: Words) -> tuple[str, ...]:
    return words[:-1] if (words := _words(sentence)) and words[-1] in (".", "?") else words


def _is_subsequence(part: Words, whole: Words) -> bool:
    remaining = iter(whole)
    return all(word in remaining for word in part)
