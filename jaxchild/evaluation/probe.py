"""Probes: can a linear classifier read a word's class or feature from a network's states, for new words?"""

import random
from collections import Counter
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxchild.data.corpus import Utterance, parse_features
from jaxchild.errors import InputError

WORD_CLASS = "word_class"
FOLDS, FEWEST_TYPES = 5, 10
# These bound the time and the memory, whatever the corpus.
_MOST_TYPES, _TOKENS_A_TYPE = 200, 3


class ProbeItems(NamedTuple):
    """The tokens to probe. `places` count the words of `sentences` end to end, as hidden states come.

    `words`, `labels` and `groups` have an entry for each place. A group is a lemma's forms, or else one word.
    """

    sentences: list[tuple[str, ...]]
    places: Int[np.ndarray, " token"]
    words: list[str]
    labels: list[str]
    groups: list[str]


def labels_of(said: Utterance, target: str) -> list[str | None]:
    """Each token's word class or value of a feature. It is None where there is none, or several."""
    if target == WORD_CLASS:
        return [None if tag == "other" else tag for tag in said.tags or ()]
    values = (parse_features(each).get(target) for each in said.features or ())
    return [value if value and "," not in value else None for value in values]


def probe_items(utterances: Sequence[Utterance], target: str, known: Container[str]) -> ProbeItems:
    """Choose up to 3 tokens of each of up to 200 word types for each label. The choice is always the same.

    Args:
        utterances: held-out ones, with their tags or features.
        target: "word_class", or a feature such as "Number". A label with under 10 word types is left out.
        known: the words to probe. Leave out those that the model reads as `<unk>`, which all have one vector.

    Example:
        items = probe_items(run.corpus.split("val"), "Number", run.vocabulary)
    """
    tokens, types, lemmas = Counter[tuple[str, str]](), Counter[str](), dict[str, str]()
    chosen: list[tuple[int, int, str, str]] = []
    for row in random.Random(0).sample(range(len(utterances)), len(utterances)):
        said = utterances[row]
        for place, (word, label) in enumerate(zip(said.tokens, labels_of(said, target), strict=False)):
            if not label or word not in known or (count := tokens[word, label]) == _TOKENS_A_TYPE:
                continue
            if count or types[label] < _MOST_TYPES:
                tokens[word, label] += 1
                types[label] += not count
                lemmas.setdefault(word, (said.lemmas and said.lemmas[place]) or word)
                chosen.append((row, place, word, label))
    chosen = [each for each in chosen if types[each[3]] >= FEWEST_TYPES]
    if len({label for *_, label in chosen}) < 2:
        raise InputError(f"A probe for {target} needs two labels of {FEWEST_TYPES} held-out word types each.")
    sentences = {row: utterances[row].tokens for row, *_ in chosen}
    starts = dict(zip(sentences, np.cumsum([0, *map(len, sentences.values())]), strict=False))
    places = np.array([starts[row] + place for row, place, *_ in chosen])
    words, labels = [each[2] for each in chosen], [each[3] for each in chosen]
    return ProbeItems(list(sentences.values()), places, words, labels, [lemmas[word] for word in words])


def probe_answers(
    states: Float[np.ndarray, "token width"], labels: Sequence[str], groups: Sequence[str]
) -> list[str]:
    """Return a linear probe's answer for each token. The probe that answers never saw the token's group.

    The groups are split into five folds, and a ridge classifier is fitted on the standardised states of each
    four. All labels weigh the same in the fit, so chance for the mean of their accuracies is one in as many.

    Args:
        states: any model's vector for each token.
        labels: each token's right answer.
        groups: each token's word, or its lemma.

    Example:
        states = run.ensemble([0]).hidden_states(items.sentences, layer=1)[0, items.places]
        answers = probe_answers(states, items.labels, items.groups)
    """
    from sklearn.linear_model import RidgeClassifier
    from sklearn.model_selection import PredefinedSplit, cross_val_predict
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    states = np.asarray(states, np.float64)
    if states.ndim != 2 or not len(states) == len(labels) == len(groups) or not np.isfinite(states).all():
        raise InputError("A probe needs a finite vector, a label and a group for each token.")
    # Dealt out label by label, so that every fold has its share of each.
    ordered = sorted(dict(zip(groups, labels, strict=True)).items(), key=lambda each: each[1])
    folds = {group: place % FOLDS for place, (group, _) in enumerate(ordered)}
    if len(folds) < FOLDS or len(set(labels)) < 2:
        raise InputError(f"A probe needs two labels and {FOLDS} groups, or more.")
    probe = make_pipeline(StandardScaler(), RidgeClassifier(alpha=states.shape[1], class_weight="balanced"))
    split = PredefinedSplit([folds[group] for group in groups])
    return cross_val_predict(probe, states, np.array(labels), cv=split).tolist()
