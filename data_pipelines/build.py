"""Files to a corpus: read, select, tokenise, split, tag."""

import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from data_pipelines.alignment import align_relations, align_tags
from data_pipelines.copies import remove_copies
from data_pipelines.inheritance import inherit
from data_pipelines.languages import corpus_language, tokenizer_language
from data_pipelines.options import Options
from data_pipelines.pooling import report_children
from data_pipelines.public import PUBLIC_CORPORA, PUBLIC_NAMES, public_credit, public_data
from data_pipelines.readers.paths import read_paths
from data_pipelines.records import DAMAGED, Log, Record
from data_pipelines.selection import apply_budget, check_damage, drop_wordless, kept, select
from data_pipelines.sentences import split_sentences
from data_pipelines.splitting import GAP_SECONDS, assign_splits, report_shared_images, unlink_placeholders
from data_pipelines.summary import summarise, summary_warnings
from data_pipelines.taggers import tag_with_model
from jaxchild.data.corpus import SPLITS, Corpus, Utterance, collector_paused, is_corpus
from jaxchild.data.tokenizer import tokenizer_for
from jaxchild.data.vocabulary import MAX_LENGTH
from jaxchild.errors import InputError

# spaCy's time grows with the square of a word's length.
MAX_WORD_CHARACTERS = 1_000


def build_corpus(sources: Sequence[str | os.PathLike[str]], options: Options) -> Corpus:
    """Prepare a corpus, with a warning for each caution and each place that is damaged."""
    names = [os.fspath(source) for source in sources]
    corpus = read_corpus(names, list(map(locate, names)), options)
    for message in summary_warnings(corpus):
        warnings.warn(message, stacklevel=2)
    return corpus


@collector_paused()
def read_corpus(
    names: list[str], paths: list[Path], options: Options, *, for_training: bool = False
) -> Corpus:
    """Prepare the sources that the user called `names`. What was wrong is in the corpus's summary."""
    log = Log(options.strict)
    place = ", ".join(names)
    records, formats = read_paths(paths, options, log)
    inherited = inherit(paths, records, formats, options, log)
    select(records, options, log)

    if inherited.tokenizer is not None:
        description = inherited.tokenizer
        language = description.get("language", "en")
    else:
        language = corpus_language(kept(records), options.language, log)
        description = _describe_tokenizer(options.tokenizer or "speech", language, kept(records))
        records = _tokenise(records, description, options, log)
    drop_wordless(records)
    check_damage(records, options, log)
    resplit = options.asks_for_a_split or any(record.split is None for record in kept(records))
    # A split that others made is the fixed input of their results.
    if resplit or formats["utterances"] > 1:
        remove_copies(records, options, log)
    apply_budget(records, options, log)
    chosen = kept(records)
    if not chosen:
        reasons = summarise(records, [], log)["dropped"]
        counts = "; ".join(f"{reason}: {count:,}" for reason, count in reasons.items())
        raise InputError(
            f"{place}: no utterance is left ({counts}). {(log.damage or ['Check the options.'])[0]}"
        )

    if resplit:
        unlink_placeholders(chosen, log)
    split = assign_splits(chosen, options) if resplit else inherited.split
    chosen = kept(chosen)
    if problem := too_small([record.split for record in chosen], split["split"]):
        if for_training:
            raise InputError(f"{place}: {problem}")
        log.cautions.append(f"This corpus cannot be trained on: {problem}")
    if 5 * sum(len(record.tokens or ()) > MAX_LENGTH - 2 for record in chosen) > len(chosen):
        log.cautions.append(
            f"Many utterances have over {MAX_LENGTH - 2} tokens, and training cuts them. "
            "If lines hold several sentences, prepare them with --split-sentences."
        )
    tagger = _tag(chosen, description, language, options, log)
    if tagger and options.tagger == "corpus":
        tagger = inherited.tagger or tagger
    if any(record.word_relations for record in chosen):
        align_relations(chosen, tokenizer_for(description))
    children = report_children(chosen, log)
    report_shared_images(chosen, log)
    public = [name for name in names if name in PUBLIC_CORPORA and Path(name) not in paths]
    # Two children from one source must not share a name, and so a run's folder.
    titles = children if options.children and children else list(map(_name, paths))
    return Corpus(
        tuple(map(_utterance, chosen)),
        name="+".join(titles[:3]) + ("+more" if titles[3:] else ""),
        synthetic=inherited.synthetic,
        tokenizer=description,
        tagger=tagger,
        provenance={
            "sources": names,
            "folders": list(inherited.folders) or _folders(paths, chosen),
            "formats": dict(formats),
            "credits": [*map(public_credit, public), *inherited.credits],
            "options": {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(options).items()},
            **split,
            "media": {r.session: r.media for r in chosen if r.media},
            "summary": summarise(records, children, log),
        },
    )


def locate(name: str) -> Path:
    path = Path(name).expanduser()
    if name and path.exists():
        return path
    if name in PUBLIC_CORPORA and (folder := public_data(name)):
        return folder
    if name in PUBLIC_NAMES:
        raise InputError(f"'{name}' holds test sentences and is not a corpus. Give it to `evaluate --pairs`.")
    raise InputError(
        f"'{name}' does not exist. Give a transcript, a folder, a zip archive, "
        f"or a public data set: {', '.join(PUBLIC_CORPORA)}."
    )


def _folders(paths: Sequence[Path], records: Sequence[Record]) -> list[str]:
    """Where `features` looks for videos and images, unless it is told."""
    tables = map(Path, sorted({record.file for record in records if record.images}))
    folders = (path if path.is_dir() else path.parent for path in (*paths, *tables))
    return list(dict.fromkeys(os.fsencode(folder.resolve()).decode(errors="replace") for folder in folders))


def _name(path: Path) -> str:
    path = path.resolve()
    return path.name if path.is_dir() else path.parent.name if is_corpus(path.parent) else path.stem


def _describe_tokenizer(name: str, language: str, records: Sequence[Record]) -> dict[str, Any]:
    description = {"name": name, "language": tokenizer_language(language, records)}
    tokenizer_for(description)  # says what to install, if something is missing
    return description if name == "whitespace" else description | {"spacy": version("spacy")}


def _tokenise(
    records: list[Record], description: Mapping[str, Any], options: Options, log: Log
) -> list[Record]:
    tokenize = tokenizer_for(description)
    for record in records:
        if len(record.text) > MAX_WORD_CHARACTERS and any(len(w) > MAX_WORD_CHARACTERS for w in record.words):
            problem = f"a word is longer than {MAX_WORD_CHARACTERS:,} characters, the limit."
            log.damaged(record.file, record.line, problem, "The utterance is left out.")
            record.words, record.dropped = (), record.dropped or DAMAGED
        record.tokens = tuple(map(sys.intern, tokenize(" ".join(record.words))))
    return split_sentences(records, tokenize, options)


def _tag(
    records: list[Record], description: Mapping[str, Any], language: str, options: Options, log: Log
) -> str | None:
    """Tag the records, and return the tagger's name."""
    if options.tagger == "none":
        for record in records:
            record.tags = None
        return None
    if options.tagger != "corpus":
        return tag_with_model(records, options.tagger, options.tagger_model, language)
    for record in records:
        if record.tag_problem:
            log.damaged(record.file, record.line, record.tag_problem, "The text is kept without tags.")
    if any(record.word_tags is not None for record in records):
        align_tags(records, tokenizer_for(description), english=language == "en")
    return ", ".join(sorted({record.tag_source for record in records if record.tags is not None})) or None


def too_small(splits: Sequence[str | None], method: str | None) -> str | None:
    if not (empty := [name for name in SPLITS if name not in splits]):
        return None
    cure = "A 90/5/5 split needs 20 or more; add transcripts or speakers."
    if method == "stretches" and len(splits) >= 20:
        return (
            f"the times of its {len(splits):,} utterances lie too close together to split. Held-out speech "
            f"must lie {GAP_SECONDS} s from training and share no image with it. If a table holds several "
            "recordings whose times each start anew, run `jaxchild prepare` with --column session=NAME. "
            "Otherwise add recordings, or run it with --split random, which keeps no such gap."
        )
    return f"too small to split: {len(splits):,} utterances leave {' and '.join(empty)} empty. {cure}"


def _utterance(record: Record) -> Utterance:
    return Utterance(
        tokens=record.tokens or (),
        split=record.split or "",
        speaker=record.speaker,
        session=record.session,
        age_months=record.age_months,
        start=record.start,
        end=record.end,
        tags=record.tags,
        child=record.child or None,
        images=record.images,
        relations=record.relations,
    )
