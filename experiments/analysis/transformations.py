"""What an SRN wrote for each test input: exact match, and its errors on the withheld questions."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from experiments.analysis.findings import Findings
from experiments.analysis.tidy import Row
from jaxchild.data.corpus import Corpus, Utterance
from jaxchild.data.vocabulary import EOS
from jaxchild.evaluation import exact_match, judge_question
from jaxchild.runs.run import Run

Words = tuple[str, ...]
_WITHHELD_SETS = ("withheld", "gen")
_GIVEN = "withheld_given_declarative"
_EXAMPLES = 12


class _Answer(NamedTuple):
    """`group` is the test set, and `kind` the kind of subject or the cue, if the set has several."""

    group: str
    kind: str
    source: Words
    cue: str
    target: Words
    output: Words

    @classmethod
    def of(cls, example: Utterance, output: Words) -> "_Answer":
        group, _, kind = example.session.partition("/")
        return cls(
            group or "test", kind, example.tokens[:-1], example.tokens[-1], example.target or (), output
        )


def analyse_transformations(run: Run, findings: Findings) -> None:
    examples = run.corpus.split("test")
    longest = max(len(example.target or ()) for example in examples)
    auxiliaries, name_type = _auxiliaries(run.corpus), None
    with findings.attempt("The types of the outputs"):
        name_type = _sentence_typer(run.corpus)
    findings.tables["curves"] += [
        {"model": run.config.name, **row, "measure": "perplexity"} for row in run.curves()
    ]
    raw: list[Row] = []
    for seed in run.seeds:
        outputs = run.model(seed).transform([example.tokens for example in examples], longest + 2)
        answers = [_Answer.of(*pair) for pair in zip(examples, outputs, strict=True)]
        key = {"model": run.config.name, "seed": seed}
        raw += [{**key, **_as_text(answer)} for answer in answers]
        copied = {
            each.source
            for each in answers
            if each.group == "withheld_declaratives" and each.output == each.target
        }
        given = [
            each._replace(group=_GIVEN)
            for each in answers
            if each.group == "withheld" and each.source in copied
        ]
        _add_exact(key, answers + given, findings)
        for group in (*_WITHHELD_SETS, _GIVEN):
            if withheld := [each for each in answers + given if each.group == group]:
                _add_errors(key, withheld, auxiliaries, name_type, findings)
    findings.export("outputs", raw)


def add_corpus_statistics(run: Run, findings: Findings) -> None:
    if statistics := run.corpus.provenance.get("statistics"):
        # The ids below the end mark's have no unit.
        units = len(run.vocabulary) - EOS if not run.config.objective.scores_sentences else None
        findings.tables["corpus_statistics"].append({**statistics, "units": units})


def _as_text(answer: _Answer) -> Row:
    texts = {name: " ".join(getattr(answer, name)) for name in ("source", "target", "output")}
    return {
        "set": answer.group,
        "type": answer.kind or None,
        "cue": answer.cue,
        **texts,
        "exact": int(answer.output == answer.target),
    }


def _add_exact(key: Row, answers: Sequence[_Answer], findings: Findings) -> None:
    distinct = list(dict.fromkeys(answers))
    levels: dict[str, tuple[Sequence[_Answer], Callable[[_Answer], tuple[str, str | None, int | None]]]] = {
        "set": (answers, lambda each: (each.group, None, None)),
        "distinct": (distinct, lambda each: (each.group, None, None)),
        "type": (answers, lambda each: (each.group, each.kind or None, None)),
        "length": (answers, lambda each: (each.group, None, len(each.source))),
    }
    for level, (items, cell) in levels.items():
        scores = exact_match(
            [each.output for each in items], [each.target for each in items], list(map(cell, items))
        )
        for (group, kind, length), score in scores.items():
            place = {"level": level, "set": group, "type": kind, "length": length}
            findings.tables["exact"].append({**key, **place, **score._asdict()})
            if level == "set":
                findings.metrics[key["seed"]][f"exact/{group}"] = score.accuracy


def _add_errors(
    key: Row,
    answers: Sequence[_Answer],
    auxiliaries: set[str],
    name_type: Callable[[Words], str] | None,
    findings: Findings,
) -> None:
    group = answers[0].group
    key = {**key, "set": group}
    judged = [(each, judge_question(each.source, each.target, each.output, auxiliaries)) for each in answers]
    if telling := [outcome for _, outcome in judged if outcome.auxiliaries_differ]:
        shares = {
            name: sum(each.fronted == name for each in telling) / len(telling) for name in ("main", "first")
        }
        findings.tables["fronting"].append({**key, "items": len(telling), **shares})
        findings.metrics[key["seed"]] |= {f"fronted/{group}/{name}": share for name, share in shares.items()}
        for (fronted, deleted), count in Counter(
            (each.fronted, each.deleted) for each in telling
        ).most_common():
            findings.tables["moves"].append(
                {**key, "fronted": fronted, "deleted": deleted, "items": count, "share": count / len(telling)}
            )
    wrong = [(answer, outcome) for answer, outcome in judged if not outcome.exact]
    kinds = Counter(
        (
            name_type(answer.output) if name_type else None,
            int(outcome.keeps_subsequence),
            int(outcome.keeps_length),
        )
        for answer, outcome in wrong
    )
    for kind, count in kinds.most_common():
        described = dict(zip(("output_type", "keeps_subsequence", "keeps_length"), kind, strict=True))
        findings.tables["errors"].append({**key, **described, "items": count, "share": count / len(wrong)})
    if group != _GIVEN:
        findings.tables["examples"] += [{**key, **_as_text(answer)} for answer in answers[:_EXAMPLES]]


def _auxiliaries(corpus: Corpus) -> set[str]:
    """The words that training moves to the front."""
    return {
        each.target[0] for each in corpus.split("train") if each.target and each.target[0] != each.tokens[0]
    }


def _sentence_typer(corpus: Corpus) -> Callable[[Words], str] | None:
    if "grammar" not in corpus.provenance:
        return None
    from data_pipelines.srn.grammar import parse_grammar
    from data_pipelines.srn.sentences import sentence_typer

    return sentence_typer(parse_grammar(corpus.provenance["grammar"], "the corpus's grammar"))
