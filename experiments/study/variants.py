"""A variant of a corpus: a child's utterances, of some ages, sampled, filtered, added to and rewritten."""

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, compress
from pathlib import Path
from typing import Any

import numpy as np

from data_pipelines import editing
from experiments.results.tables import grouped
from experiments.study.spec import ConditionKeys, name_of
from jaxchild.data import subsets
from jaxchild.data.corpus import WORD_CLASSES, Corpus, Utterance
from jaxchild.data.subsets import checked_names, name_key
from jaxchild.errors import InputError, unknown_name
from jaxchild.runs.plugins import EDITS, Edit
from jaxchild.settings import build

# Places in a corpus's utterances.
Places = list[int]
# For each utterance that is removed, the words that made it match. A random removal has none.
Matches = dict[int, tuple[str, ...]]
# Losing fewer utterances than this is seldom felt above the differences between seeds.
_FEWEST_REMOVED = 30
_NOT_EDITS = {"config", "corpus", "task", "compare", "each_child", "needs_features", "samples", "remove_like"}
_NOT_EDITS |= {"targets", "whole_vocabulary", "shared_vocabulary"}


def edit(corpus: Corpus, **keys: Any) -> Corpus:
    """Return a corpus with utterances removed, added or rewritten, as a study's condition would hear it.

    Args:
        corpus: what `data_pipelines.open_corpus` gives.
        keys: those of a condition's input, such as `remove_pattern`, `add`, `tokens` and `draw`.
            `remove_function` and `rewrite` may be functions of an `Utterance`.

    Example:
        >>> no_questions = api.edit(corpus, remove_function=lambda said: said.tokens[-1] == "?")
        >>> jaxchild.train("lstm", no_questions, out="runs/no-questions", vocabulary=run.vocabulary)
    """
    if not isinstance(corpus, Corpus):
        raise InputError(f"corpus must be a Corpus. Give data_pipelines.open_corpus({corpus!r:.80}).")
    if unused := _NOT_EDITS & keys.keys():
        raise InputError(f"{min(unused)} belongs in a study's file. Leave it out.")
    given = {name: str(value) if isinstance(value, Path) else value for name, value in keys.items()}
    variant = Variant("the edit", build(ConditionKeys, given), corpus)
    rows = variant.sample(0, others := {"": variant})
    edited = variant.edited(without(rows, variant.removed(rows, 0, others)), 0)
    for caution in variant.cautions(others):
        warnings.warn(caution, stacklevel=2)
    return edited


class Variant:
    """Only a child and a rewrite change the held-out splits. `number` counts samples from 0."""

    def __init__(self, name: str, keys: ConditionKeys, corpus: Corpus) -> None:
        self.name, self.keys, self.corpus = name, keys, corpus
        self.whole = list(range(len(corpus.utterances)))
        if self.keys.child:
            is_heard = subsets.heard_by([each.child for each in corpus.utterances], [self.keys.child])
            self.whole = list(compress(self.whole, is_heard))
        self.of_age = self._within_ages() if self.keys.by_age else self.whole
        self._lengths = {row: len(said.tokens) for row, said in self._training(self.of_age).items()}
        self._tokens = sum(self._lengths.values())
        self.additions = editing.new_utterances(Path(keys.add).expanduser(), corpus) if keys.add else {}
        if (keys.add_count or 0) > len(self.additions):
            raise InputError(f"{keys.add} has {len(self.additions):,} sentences. Lower add_count.")
        if self.additions:
            editing.check_not_tested(self.additions.items(), map(" ".join, subsets.only_held_out(corpus)))

    @property
    def adds_at_random(self) -> bool:
        return 0 < (self.keys.add_count or 0) < len(self.additions)

    def edited(self, rows: Places, number: int) -> Corpus:
        """These rows and then the added sentences, all rewritten. Fewer additions lie inside more."""
        corpus, keys, sentences = self.part(rows), self.keys, list(self.additions.values())
        chosen = np.random.RandomState(self.draw(number)).permutation(len(sentences))[: keys.add_count]
        utterances, edits = (*corpus.utterances, *(sentences[at] for at in sorted(chosen))), []
        if len(chosen):
            edits.append(f"{len(chosen):,} sentences of {sentences[0].session} were added to training.")
        if keys.rewrite:
            shuffles = {name: editing.shuffle(name, self.draw(number)) for name in editing.SHUFFLES}
            utterances = tuple(editing.rewritten(utterances, _function(keys.rewrite, shuffles)))
            edits.append(f"All splits were rewritten by '{name_of(keys.rewrite)}', but no other test.")
        provenance = {**corpus.provenance, "edits": [*corpus.provenance.get("edits", ()), *edits]}
        return replace(corpus, utterances=utterances, provenance=provenance) if edits else corpus

    def cautions(self, inputs: Mapping[str, "Variant"]) -> Iterator[str]:
        training = self._training(self.whole).values()
        if self.keys.by_age and (ageless := sum(said.age_months is None for said in training)):
            start = f"Of the {len(training):,} training utterances of '{self.name}'"
            yield f"{start}, {ageless:,} have no age, and are left out."
        training = self._training(rows := self.sample(0, inputs)).values()
        matches = [self.corpus.utterances[row] for row in (self._matching(rows) if self.keys.removes else ())]
        if 0 < (count := sum(not self.keys.is_unannotated(said) for said in matches)) < _FEWEST_REMOVED:
            yield (
                f"'{self.name}' matches only {count} of {len(training):,} training utterances: "
                "probably too little to matter. Finding no effect would not show that they are not needed."
            )

    def _training(self, rows: Places) -> dict[int, Utterance]:
        return {row: said for row in rows if (said := self.corpus.utterances[row]).split == "train"}

    def _within_ages(self) -> Places:
        training = self._training(self.whole)
        ages = [said.age_months for said in training.values()]
        if set(ages) == {None}:
            raise InputError(f"The corpus '{self.corpus.name}' gives no ages. Leave out min_age and max_age.")
        is_kept = subsets.within_ages(ages, self.keys.min_age, self.keys.max_age)
        return without(self.whole, compress(training, ~is_kept))

    def draw(self, number: int) -> int:
        return (self.keys.draw + number) % 2**32

    def sample(self, number: int, inputs: Mapping[str, "Variant"]) -> Places:
        budget = round(self.keys.share * self._tokens) if self.keys.share else self.keys.tokens
        if isinstance(budget, str):
            budget = min(each._tokens for each in inputs.values() if each.keys.tokens == "smallest")
        if budget is None:
            return self.of_age
        if budget > self._tokens:
            raise InputError(f"It asks for {budget:,} training tokens, of {self._tokens:,}. Lower tokens.")
        is_kept = subsets.within_budget(list(self._lengths.values()), budget, self.draw(number))
        return without(self.of_age, compress(self._lengths, ~is_kept))

    def removed(self, rows: Places, number: int, inputs: Mapping[str, "Variant"]) -> Matches:
        if self.keys.removes:
            return self._matching(rows)
        if not (like := self.keys.remove_like):
            return {}
        removing = {name: each for name, each in inputs.items() if each.keys.removes}
        if like not in removing:
            raise unknown_name("condition with a pattern to remove", like, removing)
        if removing[like].corpus is not self.corpus or removing[like].sample(number, inputs) != rows:
            raise InputError(f"It must start from the same utterances as '{like}'.")
        return self._sample_like(rows, list(removing[like]._matching(rows)), self.draw(number))

    @cached_property
    def _matches(self) -> Matches:
        """The training utterances that pass every test. Those that are made on tokens must hold of one token.

        An utterance without annotation might have such a token, so the other tests alone remove it.
        """
        keys, training = self.keys, self._training(self.whole)
        utterances, is_exact = list(training.values()), bool(keys.remove_exact_relation)
        wanted = {layer: _labels(layer, asked, utterances, is_exact) for layer, asked in keys.labels.items()}
        tests, parsed, found = list[Iterable[Any]](), [None] * len(utterances), Matches()
        if keys.remove_list:
            listed = editing.listed_labels(Path(keys.remove_list).expanduser(), self.corpus)
            tests.append(map(listed.__contains__, utterances))
        if keys.remove_function:
            tests.append(editing.users_values(_function(keys.remove_function), utterances))
        if keys.remove_pattern:
            parsed = list[Any](editing.dependency_matches(keys.remove_pattern, utterances))
        for (row, said), in_pattern, *passed in zip(training.items(), parsed, *tests, strict=True):
            if not all(passed) or (places := _places_in_pattern(said.tokens, keys.remove)) is None:
                continue
            if keys.is_unannotated(said):
                found[row] = ()
                continue
            places = [place for place in places if in_pattern is None or place in in_pattern]
            for layer, labels in wanted.items():
                places = [place for place in places if getattr(said, layer)[place] in labels]
            if places or not (wanted or keys.remove_pattern):
                is_by_words = wanted or keys.remove or keys.remove_pattern
                found[row] = tuple(said.tokens[place] for place in places if is_by_words)
        return found

    def _matching(self, rows: Places) -> Matches:
        keys, training = self.keys, self._training(rows)
        found = {row: words for row, words in self._matches.items() if row in training}
        unknown = [row for row in found if keys.is_unannotated(training[row])]
        if len(found) == len(unknown):
            hint = " It is tried on tokens with spaces between." if keys.remove else ""
            raise InputError(f"No training utterance matches {keys.removal}.{hint}")
        if len(unknown) > max(len(found) - len(unknown), len(training) / 10):
            raise InputError(
                f"{len(unknown):,} of {len(training):,} training utterances lack the annotation to remove "
                "by, and may hold the evidence. Annotate them, or name the words with `remove`."
            )
        return found

    def _sample_like(self, rows: Places, theirs: Places, draw: int) -> Matches:
        """As many other training utterances as `theirs`, each as near in length as can be."""
        others = np.random.RandomState(draw).permutation(without(self._training(rows), theirs)).tolist()
        if len(others) < len(theirs):
            raise InputError("The pattern matches over half of training, so too few remain. Narrow it.")
        by_length, sample = grouped(others, self._lengths.__getitem__), []
        for wanted in sorted(self._lengths[row] for row in theirs):
            _, nearest = min((abs(length - wanted), length) for length, left in by_length.items() if left)
            sample.append(by_length[nearest].pop())
        return dict.fromkeys(sorted(sample), ())

    def part(self, rows: Places) -> Corpus:
        if len(rows) == len(self.corpus.utterances):
            return self.corpus
        utterances = tuple(self.corpus.utterances[row] for row in rows)
        return replace(self.corpus, utterances=utterances, name=self.keys.child or self.corpus.name)


def without(rows: Iterable[int], removed: Iterable[int]) -> Places:
    gone = set(removed)
    return [row for row in rows if row not in gone]


def _places_in_pattern(tokens: Sequence[str], pattern: str | None) -> Sequence[int] | None:
    """The tokens that some match of the pattern touches, or None without a match."""
    if pattern is None:
        return range(len(tokens))
    if not (spans := [match.span() for match in re.finditer(pattern, " ".join(tokens))]):
        return None
    starts = accumulate((len(token) + 1 for token in tokens), initial=0)
    return [
        place
        for place, (token, start) in enumerate(zip(tokens, starts, strict=False))
        if any(start < end and begin < start + len(token) for begin, end in spans)
    ]


def _labels(layer: str, asked: str, utterances: Iterable[Utterance], is_exact: bool) -> set[str]:
    """The corpus's labels that were `asked` for. Unless `is_exact`, acl includes acl:relcl."""
    present = {label for said in utterances for label in getattr(said, layer) or () if label}
    if not present:
        cure = {
            "tags": "word classes. Prepare it with a --tagger",
            "relations": "dependency relations. Prepare it from CHAT with %gra, or from CoNLL-U",
        }
        raise InputError(f"The corpus has no {cure[layer]}.")
    known = set(WORD_CLASSES) if layer == "tags" else present | {label.split(":")[0] for label in present}
    kind = "word class" if layer == "tags" else "relation"
    wanted = checked_names(kind, [name.strip() for name in re.split("[|,]", asked)], known)
    families = {label: label if is_exact else label.split(":")[0] for label in present}
    return {label for label in present if wanted & {name_key(label), name_key(families[label])}}


def _function(given: str | Edit, ready_made: Mapping[str, Edit] = {}) -> Edit:
    known = {**ready_made, **EDITS}
    if isinstance(given, str) and given not in known:
        cure = "Put @jaxchild.register_edit above a function of your own, and pass its file as --plugin."
        raise InputError(f"No function is called '{given}'. Known are: {', '.join(known) or 'none'}. {cure}")
    return known[given] if isinstance(given, str) else given
