"""How well a run predicts the held-out speech of other corpora, such as another child's."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from data_pipelines import open_corpus
from experiments.analyses.contract import Analysis, File, Option, Request
from experiments.analyses.losses import HeldOut
from experiments.results.findings import Findings
from experiments.results.measures import Measure
from experiments.results.page import Block, score_table
from jaxchild.data.corpus import Corpus, Utterance, corpus_label
from jaxchild.data.encoding import has_targets
from jaxchild.data.subsets import check_never_trained_on, check_same_tokens, novel_sentences
from jaxchild.errors import InputError
from jaxchild.models.contract import CausalModel, LanguageModel
from jaxchild.runs.run import Run
from jaxchild.scoring.our_models import OurModels

if TYPE_CHECKING:
    from jaxchild.runs.experiment import Experiment


def stored_speech(given: File | Corpus) -> dict[str, Any]:
    """A corpus's test split, as a request holds it."""
    corpus = given if isinstance(given, Corpus) else open_corpus(given)
    if has_targets(corpus) or not (test := corpus.split("test")):
        raise InputError(
            f"'{corpus.name}' has no held-out speech to score. Give transcripts, or their corpus."
        )
    said = [[each.tokens, each.child, each.session] for each in test]
    content = {"utterances": said, "tokenizer": dict(corpus.tokenizer), "novel": novel_sentences(corpus)}
    return {corpus_label(corpus.name, corpus.synthetic): content}


def _restored(name: str, stored: Mapping[str, Any]) -> Corpus:
    said = (
        Utterance(words, "test", child=child, session=session)
        for words, child, session in stored["utterances"]
    )
    return Corpus(tuple(said), name)


SPEECH = Option(
    "--data",
    "Also score the held-out speech of this corpus, or of these transcripts.",
    metavar="CORPUS",
    repeats=True,
    read=stored_speech,
    restore=lambda stored: [_restored(*each) for each in stored.items()],
    stored_as="speech",
)


class OtherSpeech(Analysis):
    name, title, place, options = "speech", "Other speech", 33, (SPEECH,)
    method = "The test splits of other corpora were scored with the run's own vocabulary, and without images."

    def applies(self) -> bool:
        return super().applies() and SPEECH.key in self.request

    @classmethod
    def check(cls, run: "Run | Experiment", request: Request) -> None:
        for name, stored in request.get(SPEECH.key, {}).items():
            check_same_tokens(run.corpus.tokenizer, stored["tokenizer"], name)
            check_never_trained_on(run.corpus, stored["novel"], name)

    check_before_training = check  # type: ignore[assignment]

    def prepare(self) -> None:
        corpora, runs = SPEECH.of(self.request), self.evaluation.runs
        for other in (each for each in self.evaluation.compared if each.is_a(LanguageModel)):
            with self.notices.attempt(f"Other speech, for {other.name}"):
                self.check(runs[other.name], self.request)
                self.models.append(other)
        self._held_out = {
            e.name: [HeldOut(runs[e.name], "test", own) for own in corpora] for e in self.models
        }

    def score(self, ensemble: OurModels) -> list[Any]:
        return [each.losses(ensemble) for each in self._held_out[ensemble.name]]

    def measure(self, ensemble: OurModels) -> Iterator[Measure]:
        for each in self._held_out[ensemble.name]:
            # Unknown words are cheap for a perplexity, so bits per word lead where a model has them.
            measures = [each.bits_per_word(ensemble)] if ensemble.is_a(CausalModel) else []
            for place, measure in enumerate([*measures, each.perplexity(ensemble)]):
                name, label = each.corpus.name, measure.label.removeprefix("test ")
                measure = measure.named(f"speech/{name}/{measure.metric}", f"{label} on {name}", speech=name)
                yield replace(measure, topic=f"predicting {name}", headline=not place, repeats=bool(place))

    @classmethod
    def blocks(cls, findings: Findings) -> Iterator[Block]:
        caption = "A perplexity counts every unknown word as <unk>, so it flatters a model that lacks many."
        yield score_table(f"{caption} Bits per word charges for them.", findings.of(cls.name), "measure")
