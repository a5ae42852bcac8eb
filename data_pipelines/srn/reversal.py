"""Frank et al.'s strings to copy or reverse."""

import random
from itertools import product

from data_pipelines.srn.held_out import split_of
from jaxchild.data.corpus import Corpus, Utterance

LETTERS, CUES = "ABCD", ("IDENT", "TRANS")
_LENGTHS = range(1, 9)
# The poster tests from this length on. Shorter strings are too few to spare any.
_SHORTEST_TESTED = 4
_MOST_VAL_STRINGS = 200
_SEED = 2006


def reversal_corpus(examples: int) -> Corpus:
    """Training has lengths and cues in equal numbers. Every test string comes under both cues."""
    draws = random.Random(_SEED)
    strings: dict[tuple[str, int], list[tuple[str, ...]]] = {}
    for length in _LENGTHS:
        for string in product(LETTERS, repeat=length):
            split = split_of(string) if length >= _SHORTEST_TESTED else "train"
            strings.setdefault((split, length), []).append(string)
    utterances = []
    for number in range(examples):
        turn, place = divmod(number, len(_LENGTHS))
        pool = strings["train", _LENGTHS[place]]
        utterances.append(_example(pool[int(draws.random() * len(pool))], CUES[turn % 2], "train"))
    for (split, _), pool in sorted(strings.items()):
        if split != "train":
            kept = pool if split == "test" else pool[:: -(-len(pool) // _MOST_VAL_STRINGS)]
            utterances += [_example(string, cue, split) for cue in CUES for string in kept]
    return Corpus(tuple(utterances), "reversal", synthetic=True, provenance={"task": "reversal"})


def _example(string: tuple[str, ...], cue: str, split: str) -> Utterance:
    target = string if cue == "IDENT" else string[::-1]
    return Utterance((*string, cue), split, session=f"{cue}-{len(string)}", target=target)
