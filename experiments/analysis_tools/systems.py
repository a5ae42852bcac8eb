"""The models that an evaluation scores: a run with all its seeds, or an n-gram of its corpus."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Int
from rich.console import Console
from rich.text import Text

from data_pipelines.summary import corpus_caveats, split_text
from experiments.analysis_tools import cache
from experiments.analysis_tools.scoring import Question, answer_by_baseline, answer_in_waves
from jaxchild.data.corpus import Corpus
from jaxchild.data.vocabulary import Vocabulary
from jaxchild.errors import InputError
from jaxchild.evaluation.word_classes import is_english
from jaxchild.runs.perplexities import learns_a_task
from jaxchild.runs.run import Run

if TYPE_CHECKING:
    from jaxchild.config import Config

# The first is the one to beat. The others are the paper's.
BASELINES = ("kneser_ney", "bigram", "unigram")
Key = dict[str, Any]
LEFT_OUT, BLOWN_UP = "diverged (left out)", "diverged (worse than guessing)"
UNFINISHED, UNCONVERGED = "had not finished", "did not converge"


@dataclass(frozen=True, eq=False)
class System:
    """A model under test. A baseline has the one seed None. `step` picks weights from during training."""

    label: str
    run: Run
    config: "Config"
    seeds: Sequence[int | None]
    cache_folder: Path
    step: int | None = None
    _refusals: dict[str, InputError] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, run: Run, label: str, cache_folder: Path) -> "System":
        if not run.seeds:
            raise InputError(
                f"{run.path} has no usable seed. If training diverged, lower train.learning_rate."
            )
        return cls(label, run, run.config, run.seeds, cache_folder)

    @property
    def is_baseline(self) -> bool:
        return self.seeds[0] is None

    @cached_property
    def faults(self) -> list[tuple[int, str]]:
        return [] if self.is_baseline or self.step else list(seed_faults(self.run).items())

    def baselines(self) -> list["System"]:
        """The n-grams of this run's corpus, but for one that the run is itself."""
        from jaxchild.config import load_config

        return [
            replace(self, label=f"{_ngram_label(config)} baseline", config=config, seeds=[None])
            for config in map(load_config, BASELINES)
            if config.model != self.config.model
        ]

    def images(self, split: str) -> np.ndarray | None:
        return None if self.is_baseline else self.run.images(split)

    def answers(self, question: Question) -> Iterator[tuple[Key, np.ndarray]]:
        """For each seed, its `model` and `seed` columns and its answer. Only one is in memory at a time."""
        for seed in self.seeds:
            name = self._name(seed, question)
            while (answer := cache.load(self.cache_folder, name)) is None:
                if question.key in self._refusals:
                    raise self._refusals[question.key]
                self.score([question])
            yield {"model": self.label, "seed": seed}, answer

    def score(self, questions: Iterable[Question]) -> None:
        """Compute the answers that are not stored yet, and store each as soon as it is ready."""
        distinct = {question.key: question for question in questions}.values()
        lacking: dict[tuple[Question, ...], list[Any]] = defaultdict(list)
        for seed in self.seeds:
            wanted = (each for each in distinct if not cache.has(self.cache_folder, self._name(seed, each)))
            lacking[tuple(wanted)].append(seed)
        lacking.pop((), None)
        for asked, seeds in lacking.items():
            doing = f"Scoring {self.label}" + (f" at step {self.step:,}" if self.step else "")
            with Console(stderr=True).status(Text(doing)) as status:
                for seed, question, answer in self._computed(seeds, asked):
                    if isinstance(answer, InputError):
                        self._refusals[question.key] = answer
                    else:
                        cache.store(self.cache_folder, self._name(seed, question), answer)
                    status.update(Text(f"{doing}, {seeds.index(seed) + 1} of {len(seeds)}"))

    def _computed(
        self, seeds: Sequence[int], questions: Sequence[Question]
    ) -> Iterator[tuple[int | None, Question, np.ndarray | InputError]]:
        if not self.is_baseline:
            return answer_in_waves(self.run, seeds, self.step, questions)
        return answer_by_baseline(self.run, self.config, questions)

    def _name(self, seed: int | None, question: Question) -> str:
        return cache.digest(self._fingerprints[seed], question.key)

    @cached_property
    def _fingerprints(self) -> dict[int | None, str]:
        run, model = self.run, (self.config.model, self.run.config.data, self.step)
        corpus = run.results["corpus"]
        data = corpus["fingerprint"], corpus.get("features", {}).get("fingerprint"), run.vocabulary.words
        shared = cache.digest(cache.CACHE_FORMAT, model, data)
        return {
            seed: shared if seed is None else shared + run.fingerprint(seed, self.step) for seed in self.seeds
        }


def run_label(run: Run) -> str:
    # An n-gram's order can be set, so its preset's name may not be true of it.
    return _ngram_label(run.config) if run.config.architecture.is_baseline else run.config.name


def _ngram_label(config: "Config") -> str:
    words = {"1-gram": "unigram", "2-gram": "bigram", "3-gram": "trigram"}
    return " ".join(words.get(word, word) for word in config.label.removeprefix("backed-off ").split())


def is_language_model(run: Run) -> bool:
    """Whether it has learned to score a corpus's sentences, as opposed to a task's answers or images."""
    return run.config.objective.scores_sentences and not learns_a_task(run)


def takes_english_tests(run: Run) -> bool:
    # A grammar's words are about equally common, so the commonest say little of it.
    return run.results["corpus"]["synthetic"] or is_english(run.vocabulary.words)


def data_caveats(corpus: Corpus) -> list[str]:
    """What was lost or assumed in reading a corpus, and how it was split."""
    return list(filter(None, [*corpus_caveats(corpus), split_text(corpus)]))


def has_corpus(run: Run) -> bool:
    """False for a run that was shared without its transcripts."""
    return (run.path / "corpus").exists()


def unheard_words(vocabulary: Vocabulary, training_ids: Int[np.ndarray, "utterance time"]) -> set[str]:
    """The vocabulary's words that training lacks, as after a removal: their weights mean nothing."""
    counts = np.bincount(training_ids.ravel(), minlength=len(vocabulary))
    return {
        word for word, count in zip(vocabulary.words, counts, strict=True) if not count and word in vocabulary
    }


def seed_faults(run: Run) -> dict[int, str]:
    """What went wrong in the training of each seed for which something did."""
    faults = {"diverged": LEFT_OUT, "training": UNFINISHED}
    # A cosine schedule is meant to run to its limit.
    if run.config.train and run.config.train.schedule != "cosine":
        faults |= dict.fromkeys(("max_epochs", "max_steps"), UNCONVERGED)
    found = {}
    for entry in run.results["seeds"]:
        # Guessing has the vocabulary's size as its perplexity.
        if (entry["metrics"].get("val_perplexity") or 0) > 2 * len(run.vocabulary):
            found[entry["seed"]] = BLOWN_UP
        elif entry["status"] in faults:
            found[entry["seed"]] = faults[entry["status"]]
    return found


def seed_warnings(run: Run, label: str) -> list[str]:
    problems = {
        LEFT_OUT: "diverged, so left out",
        BLOWN_UP: "diverged, to a perplexity far above that of guessing. Lower train.learning_rate",
        UNFINISHED: "unfinished, so scored with the weights kept so far",
    }
    faults = seed_faults(run)
    return [
        f"{label}, {', '.join(seeds)}: {problem}."
        for fault, problem in problems.items()
        if (seeds := [f"seed {seed}" for seed in faults if faults[seed] == fault])
    ]


def seed_statuses(run: Run) -> dict[int, str]:
    """Each seed's status, but for one that training called finished although its loss had blown up."""
    blown_up = {seed: fault for seed, fault in seed_faults(run).items() if fault == BLOWN_UP}
    return {entry["seed"]: entry["status"] for entry in run.results["seeds"]} | blown_up
