"""Which noun a model made the main verb agree with, in McCoy, Frank & Linzen's (2020) tense task."""

from collections.abc import Sequence

from jaxchild.errors import InputError
from jaxchild.evaluation import mccoy_words

_VERBS = (*mccoy_words.INTRANSITIVE, *mccoy_words.TRANSITIVE)
_CLASSES = {
    **dict.fromkeys(mccoy_words.DETERMINERS, "determiner"),
    **dict.fromkeys(mccoy_words.PREPOSITIONS, "preposition"),
    **dict.fromkeys(mccoy_words.PRONOUNS, "pronoun"),
    **{form: "noun" for forms in mccoy_words.NOUNS for form in forms},
    **{form: "verb" for forms in _VERBS for form in forms},
    ".": "stop",
}
_OTHER_NUMBER = {verb[number]: verb[1 - number] for verb in _VERBS for number in (0, 1)}


def main_verb_place(target: Sequence[str]) -> int | None:
    """Return where a present-tense sentence of the task has its main verb, or None for any other sentence."""
    classes = [_CLASSES.get(word) for word in target]
    verbs = [place for place, name in enumerate(classes) if name == "verb"][classes[2:3] == ["pronoun"] :]
    return verbs[0] if verbs and all(classes) and target[verbs[0]] in _OTHER_NUMBER else None


def judge_tense(target: Sequence[str], output: Sequence[str]) -> str:
    """Say which rule an output follows, where the main verb's nearest noun and its subject differ in number.

    Args:
        target: the right answer, in the task's words.
        output: what the model wrote.

    Returns:
        "subject" if it has the target's parts of speech and its main verb, "nearest" if it has those parts
        of speech and that verb in the other number, and otherwise "other".

    Example:
        >>> judge_tense("my yak by the newts swims .", "my yak by the ravens swim .")
        'nearest'
    """
    wanted, written = (each.split() if isinstance(each, str) else each for each in (target, output))
    if (place := main_verb_place(wanted)) is None:
        raise InputError(f"'{' '.join(wanted)}' is not a present-tense sentence in McCoy et al.'s words.")
    if list(map(_CLASSES.get, written)) != list(map(_CLASSES.get, wanted)):
        return "other"
    return {wanted[place]: "subject", _OTHER_NUMBER[wanted[place]]: "nearest"}.get(written[place], "other")
