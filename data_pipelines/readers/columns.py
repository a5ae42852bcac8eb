"""Which column of a table holds the speech, the speaker, the times and so on."""

from collections.abc import Collection

from data_pipelines.options import Options
from data_pipelines.readers.sources import IMAGE_SUFFIXES
from data_pipelines.records import some_of
from jaxchild.data.column_names import TRANSCRIPT_COLUMNS
from jaxchild.data.tables import HeaderScore, Table, column_key
from jaxchild.errors import InputError

# From each of `COLUMN_ROLES` to a column's key.
Columns = dict[str, str | None]


def speech_names(options: Options) -> Collection[str]:
    return [column_key(options.columns["text"])] if "text" in options.columns else TRANSCRIPT_COLUMNS["text"]


def header_score(options: Options) -> HeaderScore:
    """A header names a column of speech, and the likeliest one names the most columns that we know."""
    speech = speech_names(options)
    known = {*speech, *map(column_key, options.columns.values())}.union(*TRANSCRIPT_COLUMNS.values())

    def score(keys: set[str]) -> int:
        if groups := datavyu_groups(keys):
            return 3 * len(groups)
        return 0 if keys.isdisjoint(speech) else len(keys & known)

    return score


def datavyu_groups(keys: Collection[str]) -> list[str]:
    """Datavyu lays its columns side by side, each with COLUMN.ordinal, COLUMN.onset and COLUMN.offset."""
    groups = (key.removesuffix("_onset") for key in keys if key.endswith("_onset"))
    return [
        group
        for group in groups
        if f"{group}_offset" in keys and (f"{group}_ordinal" in keys or f"{group}_content" in keys)
    ]


def choose_columns(table: Table, options: Options) -> Columns:
    named = {kind: column_key(name) for kind, name in options.columns.items()}
    for kind, name in named.items():
        if name not in table.header:
            raise InputError(
                f"{table.file}: no column is called '{options.columns[kind]}'. "
                f"Choose from: {some_of(table.header, 30)}."
            )
    free = {kind: [n for n in names if n not in named.values()] for kind, names in TRANSCRIPT_COLUMNS.items()}
    speech = [name for name in free["text"] if name in table.header]
    speech = [name for name in speech if name not in ("caption", "tokens")] or speech
    if "text" not in named and len(speech) != 1:
        problem = (
            f"{' and '.join(speech)} could each" if speech else f"none of {some_of(table.header)} seems to"
        )
        raise InputError(f"{table.file}: {problem} hold the speech. Name the column with --column text=NAME.")
    columns = {kind: named.get(kind) or table.column(*names) for kind, names in free.items()}
    if "image" not in named:
        # `file_name` may hold images and not recordings, and `picture` may hold yes and no.
        usual = [columns["image"], None if "session" in named else columns["session"]]
        columns["image"] = next((name for name in usual if _holds_images(table.values(name))), None)
        if columns["image"] == columns["session"]:
            columns["session"] = None
    return columns


def _holds_images(cells: list[str]) -> bool:
    return 2 * sum(cell.lower().endswith(IMAGE_SUFFIXES) for cell in cells) > sum(map(bool, cells))
