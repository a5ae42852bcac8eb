"""The bigram objection: does the model prefer the right question, and on account of which two words?"""

from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np
from jaxtyping import Float

from experiments.analyses.contract import Analysis
from experiments.results.findings import Findings
from experiments.results.measures import Measure, clustered
from experiments.results.page import Block, Table, score_table
from experiments.results.tables import Row, Rows
from experiments.results.wording import MISSING, mean_and_sd, plain
from jaxchild.errors import InputError
from jaxchild.evaluation import objection
from jaxchild.evaluation.objection import PARTS, TEMPLATES, ObjectionVerdict, bigrams
from jaxchild.scoring.cache import digest
from jaxchild.scoring.our_models import OurModels

_BIGRAMS = ("grammatical_bigram", "ungrammatical_bigram")


class Objection(Analysis):
    name, title, place = "objection", "The bigram objection", 44
    tables, item_tables = ("objection", "objection_parts", "objection_items"), ("objection_items",)
    method = (
        "Questions with a relative clause in the subject were set against those that front the first "
        "auxiliary, in up to 200 pairs of each kind made from templates, and clustered by their verb."
    )
    sources = ("Reali and Christiansen (2005)", "Kam et al. (2005)")
    needs_corpus, across_conditions = False, True

    def prepare(self) -> None:
        if not self.evaluation.is_english:
            raise InputError("Its questions are English, and the corpus is not.")
        self._pairs = objection.objection_pairs(self.evaluation.heard)

    def score(self, ensemble: OurModels) -> Float[np.ndarray, "seed sentence time"]:
        return ensemble.word_losses(objection.objection_sentences(self._pairs))

    def measure(self, ensemble: OurModels) -> Iterator[Measure | Rows]:
        verdicts = [objection.judge_objection(self._pairs, losses) for losses in self.score(ensemble)]
        for kind in dict.fromkeys(pair.kind for pair in self._pairs):
            by_seed = [[each for each in own if each.pair.kind == kind] for own in verdicts]
            pairs = [each.pair for each in by_seed[0]]
            credit = [[each.credit for each in own] for own in by_seed]
            # Hundreds of pairs share a few verbs, and the verb is the word that moves.
            design = clustered((pair.grammatical[pair.place + 1] for pair in pairs), "verbs")
            measure = Measure.of(ensemble, credit, test=digest(pairs), unit="pairs", chance=0.5, **design)
            label, part = f"accuracy on {plain(kind)} questions", f"{plain(kind)}: {TEMPLATES[kind]}"
            yield (measure := measure.named(f"objection/{kind}", label, part, kind=kind))
            yield measure.seed_rows("objection", pairs=len(pairs), accuracy=measure.values)
            for seed, own in zip(ensemble.rows, by_seed, strict=True) if ensemble.step is None else ():
                key = {"model": ensemble.name, "seed": seed, "kind": kind}
                yield Rows.of("objection_items", map(_item, own), **key)
                yield Rows.of("objection_parts", (_part(own, part) for part in PARTS), **key, pairs=len(own))

    @classmethod
    def blocks(cls, findings: Findings) -> Iterator[Block]:
        yield (
            "Does the model prefer 'is the boy who is smoking crazy' to 'is the boy who smoking is crazy', "
            "which fronts the first auxiliary? The objection is that it need know no structure for that: one "
            "common bigram (pair of words), 'who is', settles such subject relatives. Nothing so local "
            "settles object relatives."
        )
        caption = "How often the right question is the more probable. Capitals stand for words that vary."
        yield score_table(caption, findings.of(cls.name), "question")
        models, rows = list(findings.groups("objection_parts", "model")), []
        for (kind, good, bad), own in findings.groups("objection_parts", ["kind", *_BIGRAMS]).items():
            cells = dict.fromkeys(models, MISSING)
            for model, seeds in own.groupby("model"):
                cells[model] = f"{mean_and_sd(seeds.margin, 2, 1)}; {seeds.decides.mean():.0%}"
            rows.append([plain(kind), good or "all other words", bad, *cells.values()])
        caption = (
            "Which bigram decides? A cell has the margin in nats (SD) by which that bigram's second word "
            "favours the right question, and the share of pairs in which it does most for the outcome. A "
            "network also reads the words before the bigram."
        )
        yield Table(caption, ("kind", "right question", "wrong question", *models), rows, 3)


def _part(verdicts: Sequence[ObjectionVerdict], part: str) -> Row:
    pair = verdicts[0].pair
    return {
        "part": part,
        **dict(zip(_BIGRAMS, bigrams(TEMPLATES[pair.kind].split(), pair.place, part), strict=True)),
        "margin": fmean(each.margins[part] for each in verdicts),
        "decides": fmean(each.deciding == part for each in verdicts),
    }


def _item(verdict: ObjectionVerdict) -> Row:
    pair = verdict.pair
    return {
        "grammatical": " ".join(pair.grammatical),
        "ungrammatical": " ".join(pair.ungrammatical),
        "margin": verdict.margin,
        **{f"{part}_margin": margin for part, margin in verdict.margins.items()},
        "deciding": verdict.deciding,
        **dict(zip(_BIGRAMS, bigrams(pair.grammatical, pair.place, verdict.deciding or "rest"), strict=True)),
    }
