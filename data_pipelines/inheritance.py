"""What a corpus takes over from input that is already tokens."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from data_pipelines.options import Options
from data_pipelines.records import Log, Record, stored_facts
from jaxchild.data.corpus import LINES, SPLITS, is_corpus, lines_checksum, read_corpus_header
from jaxchild.errors import InputError


@dataclass(frozen=True)
class Inheritance:
    tokenizer: Mapping[str, Any] | None = None  # None if the input is text
    synthetic: bool = False
    tagger: str = ""
    credits: tuple[str, ...] = ()
    folders: tuple[str, ...] = ()
    split: Mapping[str, str] = field(default_factory=lambda: {"split": "as in the input"})


def inherit(
    paths: Sequence[Path], records: Sequence[Record], formats: Mapping[str, int], options: Options, log: Log
) -> Inheritance:
    if all(record.tokens is None for record in records):
        return Inheritance()
    if len(formats) > 1:
        raise InputError(
            f"The input mixes {' and '.join(formats)}, so its words would be tokenised in two ways. "
            "Prepare them apart."
        )
    language = options.language or "en"
    if "authors" in formats:
        if options.asks_for_a_split or options.tokenizer is not None:
            raise InputError("The authors' layout is never split or tokenised again. Leave out that option.")
        if formats["authors"] % len(SPLITS):
            raise InputError(f"{records[0].file} is one split of three. Give the folder that holds them all.")
        return Inheritance({"name": "spacy", "language": language})
    headers = [
        _checked_header(folder, log)
        for folder in (path if path.is_dir() else path.parent for path in paths)
        if is_corpus(folder)
    ]
    if not headers:
        return Inheritance({"name": options.tokenizer or "speech", "language": language})
    tokenizers = [header.get("tokenizer", {"name": "whitespace"}) for header in headers]
    if len({(found.get("name"), found.get("language")) for found in tokenizers}) > 1:
        raise InputError(
            "These corpora were tokenised in different ways. Prepare their transcripts together."
        )
    if options.tokenizer not in (None, tokenizers[0].get("name")):
        raise InputError("A prepared corpus is never tokenised again. Prepare its transcripts instead.")
    earlier = [header.get("provenance", {}) for header in headers]
    for fact in (fact for each in earlier for fact in stored_facts(each.get("summary", {}))):
        log.fact(fact)
    media = {session: path for each in earlier for session, path in each.get("media", {}).items()}
    for record in records:
        record.media = media.get(record.session, "")
    splits = {each.get("split", "as in the input") for each in earlier}
    return Inheritance(
        tokenizers[0],
        split={"split": splits.pop() if len(splits) == 1 else "as in the input"},
        synthetic=any(header.get("synthetic") for header in headers),
        tagger=", ".join(sorted({header["tagger"] for header in headers if header.get("tagger")})),
        credits=tuple(line for each in earlier for line in each.get("credits", ())),
        folders=tuple(name for each in earlier for name in each.get("folders", ())),
    )


def _checked_header(folder: Path, log: Log) -> dict[str, Any]:
    header = read_corpus_header(folder)
    if header.get("lines_checksum") not in (None, lines_checksum((folder / LINES).read_bytes())):
        log.caution(
            f"{folder / LINES} was edited or damaged after it was prepared. It is read as it is now.",
            "The corpus was edited after it was prepared.",
        )
    return header
