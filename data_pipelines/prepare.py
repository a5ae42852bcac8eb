"""The `prepare` command."""

import math
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from data_pipelines.build import build_corpus
from data_pipelines.options import COLUMN_ROLES, Options
from data_pipelines.readers.ages import chat_age
from data_pipelines.readers.formats import FORMATS
from data_pipelines.summary import summary_text
from jaxchild.commands import run_command
from jaxchild.data.corpus import claimed
from jaxchild.errors import InputError


def prepare(
    inputs: Annotated[
        list[str], Argument(metavar="INPUT", help="Transcripts, captions, folders, zips, or ud-childes.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the corpus.")],
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the corpus in that folder.")] = False,
    strict: Annotated[bool, Option("--strict", help="Stop at the first damage.")] = False,
    max_lost: Annotated[
        float, Option(metavar="PERCENT", help="Stop if more of the files or utterances cannot be read.")
    ] = Options.max_lost,
    keep_similar: Annotated[
        bool, Option("--keep-similar", help="Transcripts that are nearly the same are different recordings.")
    ] = False,
    speakers: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="Roles or codes; 'parents' (the default); 'all' for all but the child."),
    ] = None,
    child: Annotated[
        list[str] | None, Option(metavar="NAME", help="Keep only this child's input. May be repeated.")
    ] = None,
    min_age: Annotated[str | None, Option(help="The youngest age: months, or years;months.days.")] = None,
    max_age: Annotated[str | None, Option(help="The oldest age.")] = None,
    max_tokens: Annotated[int | None, Option(help="Keep a random sample of at most so many tokens.")] = None,
    split: Annotated[
        str | None,
        Option(help="random, stretches, session or age. Default: stretches with times, else random."),
    ] = None,
    split_percent: Annotated[str, Option(help="Shares of training, validation and test.")] = "90,5,5",
    seed: Annotated[int, Option(help="The seed of the split and the sample.")] = 0,
    tagger: Annotated[str, Option(help="corpus (the input's own tags), stanza, spacy or none.")] = "corpus",
    tagger_model: Annotated[str | None, Option(help="A model's folder, or a spaCy model's name.")] = None,
    language: Annotated[str | None, Option(help="Such as en or fra. Default: the files', or en.")] = None,
    tokenizer: Annotated[str | None, Option(help="speech (the default), spacy or whitespace.")] = None,
    split_sentences: Annotated[
        bool | None,
        Option("--split-sentences/--no-split-sentences", help="Default: only in SAYCam sheets."),
    ] = None,
    sentence_model: Annotated[
        str | None, Option(help="A spaCy model whose parser splits sentences, in place of punctuation.")
    ] = None,
    keep_notes: Annotated[bool, Option("--keep-notes", help="Read [...], (...), *...* as speech.")] = False,
    format: Annotated[str | None, Option(help=f"{', '.join(FORMATS)}. Default: detected.")] = None,
    encoding: Annotated[str | None, Option(help="The encoding of files that are not UTF-8.")] = None,
    column: Annotated[
        list[str] | None,
        Option(metavar="KIND=NAME", help=f"A table's column. Kinds: {', '.join(COLUMN_ROLES)}."),
    ] = None,
    age_unit: Annotated[str | None, Option(help="Of a table's ages: days, weeks, months or years.")] = None,
    time_unit: Annotated[str | None, Option(help="Of a table's times: ms, s or min.")] = None,
    tier: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="An ELAN or Praat tier that holds speech. May be repeated."),
    ] = None,
) -> None:
    """Turn transcripts into a corpus of what the child heard, and say what was kept and dropped."""
    options = Options(
        format=format,
        encoding=encoding,
        strict=strict,
        max_lost=max_lost,
        keep_similar=keep_similar,
        columns=dict(map(_column, column or ())),
        age_unit=age_unit,
        time_unit=time_unit,
        tiers=tuple(tier or ()),
        keep_notes=keep_notes,
        language=language,
        tokenizer=tokenizer,
        split_sentences=True if sentence_model and split_sentences is None else split_sentences,
        sentence_model=sentence_model,
        speakers=_names(speakers),
        children=_names(child),
        min_age=_age(min_age),
        max_age=_age(max_age),
        max_tokens=max_tokens,
        split=split,
        split_percent=tuple(int(n) if n.isdecimal() else 0 for n in _names([split_percent])),
        seed=seed,
        tagger=tagger,
        tagger_model=tagger_model,
    )
    with claimed(out, overwrite=overwrite):
        corpus = build_corpus(inputs, options)
        corpus.save(out, overwrite=overwrite)
    print(f"{summary_text(corpus)}\n\nSaved in {out}")


def _names(lists: list[str] | None) -> tuple[str, ...]:
    return tuple(name.strip() for names in lists or () for name in names.split(",") if name.strip())


def _column(text: str) -> tuple[str, str]:
    kind, _, name = text.partition("=")
    if not name.strip():
        raise InputError(f"--column takes KIND=NAME, such as text=Transcription, not '{text}'.")
    return kind.strip().lower(), name.strip()


def _age(text: str | None) -> float | None:
    if text is None:
        return None
    try:
        months = chat_age(text) if ";" in text else float(text)
    except ValueError:
        months = None
    if months is None or not 0 <= months < math.inf:
        raise InputError(f"'{text}' is not an age. Give months, such as 30, or years;months, such as '2;6'.")
    return months


if __name__ == "__main__":
    run_command(prepare)
