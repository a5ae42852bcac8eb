"""The cloze test, and the likeliest fillers of some blanks."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from data_pipelines import tokenizer_for
from experiments.analysis.cores import map_on_cores
from experiments.analysis.findings import Findings
from experiments.analysis.systems import System
from experiments.analysis.tidy import Row
from jaxchild.errors import InputError
from jaxchild.evaluation import make_clozes, top_fillers
from jaxchild.evaluation.blanks import BlankSearch
from jaxchild.evaluation.cloze import TOLERANCE, ClozeAnswer, ClozeResults, cloze_answerer, gather_answers
from jaxchild.evaluation.cloze_items import Cloze, ClozeSet
from jaxchild.evaluation.scoring import Scorer
from jaxchild.runs.run import Run

_EXAMPLES = 6
_METRICS = {"all": "cloze_accuracy", "robustness": "cloze_robust_accuracy"}


def analyse_cloze(
    run: Run,
    seeds: Sequence[System],
    baselines: Sequence[System],
    tolerance: float | None,
    findings: Findings,
) -> None:
    tolerance = TOLERANCE if tolerance is None else tolerance
    cloze_set = make_clozes(run.corpus, run.vocabulary)
    scored = [
        (system, name, results)
        for system in (*seeds, *baselines)
        for name, results in _results(system, cloze_set, tolerance, findings).items()
    ]
    for system, name, results in scored:
        findings.tables["cloze"].append(
            {
                **system.key,
                "set": name,
                "scored_by": "blank" if system.model.objective == "masked" else "utterance",
                "clozes": len(results.answers),
                "noun_clozes": sum(answer.cloze.word_class == "noun" for answer in results.answers),
                **{column: getattr(results, column) for column in ("accuracy", "low", "high", "majority")},
            }
        )
        if system.seed is not None:
            findings.metrics[system.seed][_METRICS[name]] = results.accuracy
    findings.export("cloze_items", (row for entry in scored for row in _item_rows(*entry)))
    findings.tables["cloze_fillers"] += [
        {"word": word, "word_class": name} for word, name in cloze_set.fillers.items()
    ]
    _add_top_fillers(seeds, _examples(cloze_set), tuple(cloze_set.fillers), "nouns and verbs", findings)


def analyse_blank(run: Run, seeds: Sequence[System], text: str, findings: Findings) -> None:
    words = tuple(word for word in run.vocabulary.words if word in run.vocabulary)
    _add_top_fillers(seeds, [parse_blank(run, text)], words, "every word", findings)


def parse_blank(run: Run, text: str) -> Cloze:
    parts = re.split(r"(?<![^\W_])_+(?![^\W_])", text)
    if len(parts) != 2:
        raise InputError(f"--blank '{text}' needs exactly one blank, such as 'can you ___ me the eggs?'.")
    before, after = map(tokenizer_for(run.corpus.tokenizer), parts)
    if unknown := [token for token in (*before, *after) if token not in run.vocabulary]:
        raise InputError(f"--blank '{text}': the model does not know '{unknown[0]}'. Use another word.")
    return Cloze(-1, (*before, "", *after), len(before), "")


def _searches(system: System) -> Callable[[Cloze], BlankSearch | Scorer]:
    """A captioning model sees a cloze's first frame, and the mean image for a blank of the user's."""
    # Imported late, so that `jaxchild --help` and the other commands do not wait for JAX.
    from jaxchild.scoring.cloze_search import searches_by_image

    seeing, images = searches_by_image(system.model), system.val_images
    return lambda cloze: seeing(None if images is None or cloze.utterance < 0 else images[cloze.utterance])


def _results(
    system: System, cloze_set: ClozeSet, tolerance: float, findings: Findings
) -> dict[str, ClozeResults]:
    def compute() -> np.ndarray:
        answer = cloze_answerer(cloze_set, _searches(system), tolerance)
        title = f"Cloze, {system.label}" + ("" if system.seed is None else f", seed {system.seed}")
        answers = map_on_cores(answer, cloze_set.clozes, title)
        return np.array([(each.noun_probability, each.error_bound) for found in answers for each in found])

    question = ("cloze", tolerance, cloze_set.clozes, cloze_set.fillers)
    numbers = iter(system.cached(findings.folder, question, compute).tolist())
    results = gather_answers(
        [ClozeAnswer(cloze, *next(numbers)) for _ in range(1 + cloze.is_typical)]
        for cloze in cloze_set.clozes
    )
    return {"all": results} | ({"robustness": results.robust} if results.robust else {})


def _item_rows(system: System, name: str, results: ClozeResults) -> Iterator[Row]:
    for answer in results.answers:
        yield {
            **system.key,
            "set": name,
            "utterance": answer.cloze.utterance + 1,
            "position": answer.cloze.position + 1,
            "cloze": str(answer.cloze),
            "word": answer.cloze.word,
            "word_class": answer.cloze.word_class,
            "predicted": answer.predicted,
            "credit": answer.credit,
            "noun_probability": answer.noun_probability,
            "error_bound": answer.error_bound,
        }


def _examples(cloze_set: ClozeSet) -> list[Cloze]:
    """Short clozes of both classes, evenly spaced through the split, whatever the model makes of them."""
    examples = []
    for name in ("noun", "verb"):
        members = [cloze for cloze in cloze_set.clozes if cloze.word_class == name]
        members = [cloze for cloze in members if cloze.is_typical and len(cloze.tokens) <= 9] or members
        # Nouns and verbs start at different places, or they would come from the same utterances.
        step = max(1, len(members) // (_EXAMPLES // 2))
        examples += members[step // 2 * (name == "verb") :: step][: _EXAMPLES // 2]
    return examples


def _add_top_fillers(
    seeds: Sequence[System], clozes: Sequence[Cloze], words: Sequence[str], among: str, findings: Findings
) -> None:
    clozes = list(dict.fromkeys(clozes))
    for system in seeds:
        ranked = map_on_cores(partial(_top_five, _searches(system), words), clozes, "Likeliest fillers")
        for cloze, fillers in zip(clozes, ranked, strict=True):
            blank = {"cloze": str(cloze), "word": cloze.word or None, "among": among}
            findings.tables["top_fillers"] += [
                {**system.key, **blank, "rank": rank, "filler": word, "probability": probability}
                for rank, (word, probability) in enumerate(fillers, 1)
            ]


def _top_five(
    search_for: Callable[[Cloze], BlankSearch | Scorer], words: Sequence[str], cloze: Cloze
) -> list[tuple[str, float]]:
    return top_fillers(search_for(cloze), cloze.tokens, cloze.position, words)
