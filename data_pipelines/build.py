"""`prepare`, which turns files into a corpus: read, select, tokenise, split and tag."""

import math
import os
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path

from data_pipelines.morphology import add_morphology
from data_pipelines.public import PUBLIC_CORPORA, PUBLIC_NAMES, public_credit, public_data
from data_pipelines.readers import read_paths
from data_pipelines.readers.cells import chat_age
from data_pipelines.readers.datasets import inherit
from data_pipelines.records import Log, Options, PathName, Record, listed
from data_pipelines.selection import apply_budget, check_damage, drop_wordless, kept, remove_copies, select
from data_pipelines.splitting import GAP_SECONDS, assign_splits, report_shared_images, unlink_placeholders
from data_pipelines.summary import report_children, summarise, summary_text, summary_warnings
from data_pipelines.tagging import add_tags
from data_pipelines.tokenising import corpus_language, tokenise
from jaxchild.data.corpus import MORPHOLOGY, SPLITS, Corpus, Utterance, claimed, collector_paused, is_corpus
from jaxchild.data.vocabulary import MAX_LENGTH
from jaxchild.errors import InputError

# The fields that an utterance takes from its record as they are.
_COPIED = ("speaker", "session", "age_months", "start", "end", "tags", "images", *MORPHOLOGY)


def prepare(
    inputs: PathName | Sequence[PathName],
    out: PathName | None = None,
    *,
    overwrite: bool = False,
    strict: bool = False,
    max_lost: float = Options.max_lost,
    keep_similar: bool = False,
    speakers: str | Sequence[str] | None = None,
    child: str | Sequence[str] | None = None,
    min_age: str | float | None = None,
    max_age: str | float | None = None,
    max_tokens: int | None = None,
    split: str | None = None,
    split_percent: str | tuple[int, int, int] = ",".join(listed(Options.split_percent)),
    seed: int = Options.seed,
    tagger: str = Options.tagger,
    tagger_model: PathName | None = None,
    language: str | None = None,
    tokenizer: str | None = None,
    split_sentences: bool | None = None,
    sentence_model: PathName | None = None,
    keep_notes: bool = False,
    format: str | None = None,
    encoding: str | None = None,
    column: Mapping[str, str] | Sequence[str] | None = None,
    age_unit: str | None = None,
    time_unit: str | None = None,
    tier: str | Sequence[str] | None = None,
    quiet: bool = True,
) -> Corpus:
    """Turn transcripts into a corpus of what the child heard, and say what was kept and dropped.

    This is `jaxchild prepare`. It returns the corpus, ready for `jaxchild.train`, and saves it only if `out`
    is given. Damage and cautions are warnings, and `data_pipelines.summary_text` gives the rest of what the
    command prints. `column` may also be a dict.

    Args:
        inputs: One or more transcripts, caption files, folders or zip archives, or ud-childes.
        out: A new or empty folder for the corpus.
        overwrite: Replace the corpus in that folder.
        strict: Stop at the first damage.
        max_lost: Stop if more than this percentage of the files or utterances cannot be read.
        keep_similar: Take transcripts that are nearly the same for different recordings.
        speakers: Roles or codes; 'parents' (the default); 'all' for all but the child.
        child: Keep only this child's input. Several may be given.
        min_age: The youngest age: months, or years;months.days.
        max_age: The oldest age.
        max_tokens: Keep a random sample of at most so many tokens.
        split: random, stretches, session or age. Default: stretches if there are times, else random.
        split_percent: The shares of training, validation and test.
        seed: The seed of the split and the sample.
        tagger: corpus (the input's own tags), stanza, spacy or none.
        tagger_model: A model's folder, or a spaCy model's name.
        language: Such as en or fra. Default: the files' own, or en.
        tokenizer: speech (the default), spacy or whitespace.
        split_sentences: Make an utterance of each sentence in a line. Default: only in SAYCam sheets.
        sentence_model: A spaCy model whose parser splits sentences, in place of punctuation.
        keep_notes: Read [...], (...) and *...* as speech.
        format: chat, saycam, childes-db, datavyu, table, conllu, elan, elan-export, textgrid, subtitles,
            text, flickr8k or coco. Default: detected.
        encoding: The encoding of files that are not UTF-8.
        column: A table's column, as KIND=NAME. Several may be given. Kinds: text, speaker, role, session,
            child, age, start, end, image.
        age_unit: The unit of a table's ages: days, weeks, months or years.
        time_unit: The unit of a table's times: ms, s or min.
        tier: An ELAN or Praat tier that holds speech. Several may be given.
        quiet: Print nothing. If false, print the summary.

    Example:
        >>> prepare("Brown/Sarah", "corpora/sarah", speakers="all", max_age="3;6").name
        'Sarah'
    """
    options = Options(
        format=format,
        encoding=encoding,
        strict=strict,
        max_lost=float(max_lost),
        keep_similar=keep_similar,
        columns=dict(column) if isinstance(column, Mapping) else dict(map(_column, listed(column))),
        age_unit=age_unit,
        time_unit=time_unit,
        tiers=tuple(listed(tier)),
        keep_notes=keep_notes,
        language=language,
        tokenizer=tokenizer,
        split_sentences=True if sentence_model and split_sentences is None else split_sentences,
        sentence_model=os.fspath(sentence_model) if sentence_model else None,
        speakers=_comma_separated(speakers),
        children=_comma_separated(child),
        min_age=_age(min_age),
        max_age=_age(max_age),
        max_tokens=max_tokens,
        split=split,
        split_percent=tuple(int(n) if n.isdecimal() else 0 for n in _comma_separated(split_percent)),
        seed=seed,
        tagger=tagger,
        tagger_model=os.fspath(tagger_model) if tagger_model else None,
    )
    if not (names := listed(inputs)):
        raise InputError("The list of inputs is empty. Give a transcript, a folder or a zip archive.")
    folder = None if out is None else Path(out).expanduser()
    with claimed(folder, overwrite=overwrite) if folder else nullcontext():
        corpus = read_corpus(names, list(map(locate, names)), options)
        for message in summary_warnings(corpus):
            warnings.warn(message, stacklevel=2)
        if folder:
            corpus.save(folder, overwrite=overwrite)
    if not quiet:
        print(summary_text(corpus) + (f"\n\nSaved in {folder}" if folder else ""))
    return corpus


def _comma_separated(values: object) -> tuple[str, ...]:
    return tuple(name.strip() for names in listed(values) for name in names.split(",") if name.strip())


def _column(text: str) -> tuple[str, str]:
    kind, _, name = text.partition("=")
    if not name.strip():
        raise InputError(f"--column takes KIND=NAME, such as text=Transcription, not '{text}'.")
    return kind.strip().lower(), name.strip()


def _age(age: str | float | None) -> float | None:
    if age is None:
        return None
    try:
        months = chat_age(age) if isinstance(age, str) and ";" in age else float(age)
    except ValueError:
        months = None
    if months is None or not 0 <= months < math.inf:
        raise InputError(f"'{age}' is not an age. Give months, such as 30, or years;months, such as '2;6'.")
    return months


@collector_paused()
def read_corpus(names: list[str], paths: list[Path], options: Options, for_training: bool = False) -> Corpus:
    """Make a corpus of `paths`, which the user gave as `names`. Problems go into its summary, unannounced."""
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
        records, description = tokenise(records, language, options, log)
    drop_wordless(records)
    check_damage(records, options, log)
    resplit = options.asks_for_a_split or any(record.split is None for record in kept(records))
    # A single corpus that is already split stays whole, so that results published on it can be repeated.
    if resplit or formats["utterances"] > 1:
        remove_copies(records, options, log)
    apply_budget(records, options, log)
    chosen = kept(records)
    if not chosen:
        reasons = Counter(record.dropped for record in records).most_common()
        counts = "; ".join(f"{reason}: {count:,}" for reason, count in reasons)
        cure = log.damage[0] if log.damage else "Check the options."
        raise InputError(f"{place}: no utterance is left ({counts}). {cure}")

    if resplit:
        unlink_placeholders(chosen, log)
    split = assign_splits(chosen, options) if resplit else {"split": inherited.split}
    chosen = kept(chosen)
    if problem := too_small([record.split for record in chosen], split["split"]):
        if for_training:
            raise InputError(f"{place}: {problem}")
        log.caution(f"This corpus cannot be trained on: {problem}")
    if 5 * sum(len(record.tokens or ()) > MAX_LENGTH - 2 for record in chosen) > len(chosen):
        log.caution(
            f"Many utterances have over {MAX_LENGTH - 2} tokens, and training cuts them. "
            "If lines hold several sentences, prepare them with --split-sentences."
        )
    add_morphology(chosen, description)
    tagger = add_tags(chosen, description, language, options, log)
    if tagger and options.tagger == "corpus":
        tagger = inherited.tagger or tagger
    children = report_children(chosen, log)
    report_shared_images(chosen, log)
    public = [name for name in names if name in PUBLIC_CORPORA and Path(name) not in paths]
    # With --child the corpus takes the child's name, or two children of one source would share a run folder.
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
    """Return the path of an input, which may be the name of a public corpus."""
    path = Path(name).expanduser()
    if name and path.exists():
        return path
    if name in PUBLIC_CORPORA and (folder := public_data(name)):
        return folder
    if name in PUBLIC_NAMES:
        raise InputError(f"'{name}' holds test sentences and is not a corpus. Give it to `evaluate --pairs`.")
    kinds = f"a transcript, a folder, a zip archive, or a public data set: {', '.join(PUBLIC_CORPORA)}"
    raise InputError(f"'{name}' does not exist. Give {kinds}.")


def _folders(paths: Sequence[Path], records: Sequence[Record]) -> list[str]:
    """Return the folders in which `features` looks for videos and images by default."""
    tables = map(Path, sorted({record.file for record in records if record.images}))
    folders = (path if path.is_dir() else path.parent for path in (*paths, *tables))
    return list(dict.fromkeys(os.fsencode(folder.resolve()).decode(errors="replace") for folder in folders))


def _name(path: Path) -> str:
    path = path.resolve()
    return path.name if path.is_dir() else path.parent.name if is_corpus(path.parent) else path.stem


def too_small(splits: Sequence[str | None], method: str | None) -> str | None:
    """Explain why a corpus whose utterances have these splits cannot be trained on. None if it can."""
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
    copied = {name: getattr(record, name) for name in _COPIED}
    return Utterance(record.tokens or (), record.split or "", child=record.child or None, **copied)
