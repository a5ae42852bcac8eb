"""The words of the two tasks of McCoy, Frank & Linzen (2020)."""

from typing import NamedTuple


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
