"""Which pairs of a suite a run is scored on, which are set apart, and which its headline rests on."""

from collections import Counter
from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from data_pipelines import paper_tokenizer, public_data, tokenizer_for
from data_pipelines.demo import demo_pairs
from experiments.analysis_tools.cache import digest
from experiments.analysis_tools.request import PAPER_SUFFIX, PUBLIC_SUITES, public_suite
from jaxchild.data.corpus import Corpus
from jaxchild.errors import InputError
from jaxchild.evaluation import Suite, select_pairs
from jaxchild.evaluation.pairs import KeptPair, PairSelection, Ties
from jaxchild.runs.run import Run

# Below this, a paradigm's accuracy has a standard error of over 7 points, yet would weigh as much as any.
HEADLINE_PAIRS = 50


@dataclass(frozen=True)
class PairSet:
    """One suite under one protocol. `kept` pairs count. The `unheard` hold a word that training lacked."""

    in_vocabulary: PairSelection
    kept: PairSelection
    unheard: PairSelection
    checksum: str

    @classmethod
    def of(
        cls,
        run: Run,
        suite: Suite,
        as_paper: bool,
        heard: Container[str],
        allowed: Collection[int] | None = None,
    ) -> "PairSet":
        if as_paper:
            known = select_pairs(
                replace(suite, name=suite.name + PAPER_SUFFIX), run.vocabulary, paper_tokenizer()
            )
        else:
            known = select_pairs(suite, run.vocabulary, tokenizer_for(run.tokenizer))
        pairs = known.pairs if allowed is None else _among(known.pairs, suite, set(allowed))
        missed = {word for word in known.known_words if word not in heard}
        kept, unheard = (
            [pair for pair in pairs if missed.isdisjoint(pair.grammatical + pair.ungrammatical) == is_heard]
            for is_heard in (True, False)
        )
        if not kept:
            raise InputError(f"No pair of '{known.name}' has only words that were heard in training.")
        return cls(known, _only(known, kept), _only(known, unheard), digest(suite.pairs))

    @property
    def name(self) -> str:
        return self.kept.name

    @property
    def ties(self) -> Ties:
        return "wrong" if self.name.endswith(PAPER_SUFFIX) else "half"

    @property
    def pairs(self) -> tuple[KeptPair, ...]:
        """Those that are scored: first the kept ones, then the unheard."""
        return self.kept.pairs + self.unheard.pairs

    @cached_property
    def headline_paradigms(self) -> set[tuple[str, str]]:
        return {row[:2] for row in self.kept.coverage if row.kept >= HEADLINE_PAIRS}


def _among(pairs: Sequence[KeptPair], suite: Suite, places: set[int]) -> list[KeptPair]:
    numbers: Counter[tuple[str, str]] = Counter()
    allowed = set()
    for place, pair in enumerate(suite.pairs):
        numbers[pair[:2]] += 1
        if place in places:
            allowed.add((*pair[:2], numbers[pair[:2]]))
    return [pair for pair in pairs if pair[:3] in allowed]


def _only(selection: PairSelection, pairs: Sequence[KeptPair]) -> PairSelection:
    counts = Counter(pair[:2] for pair in pairs)
    coverage = tuple(row._replace(kept=counts[row[:2]]) for row in selection.coverage)
    return replace(selection, pairs=tuple(pairs), coverage=coverage)


def is_demo(name: str, synthetic: bool) -> bool:
    return synthetic and name.startswith("demo")


def names_at_hand(corpus_name: str, synthetic: bool) -> list[str]:
    """The demo's pairs for the demo, and for real speech the public suites that have been downloaded."""
    if synthetic:
        # A grammar's few words cover next to nothing of the public suites.
        return ["demo"] if is_demo(corpus_name, synthetic) else []
    return [name for name in PUBLIC_SUITES if public_data(name, download=False)]


def suite_at_hand(name: str) -> Suite:
    suite = Suite.from_paradigms(name, demo_pairs()) if name == "demo" else public_suite(name, download=False)
    assert suite is not None
    return suite


def suites_at_hand(corpus: Corpus) -> dict[str, Suite]:
    return {name: suite_at_hand(name) for name in names_at_hand(corpus.name, corpus.synthetic)}
