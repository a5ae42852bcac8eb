"""One reader for each format, and how a file's format is recognised."""

from data_pipelines.options import Options
from data_pipelines.readers.chat import read_chat
from data_pipelines.readers.plain_text import read_plain_text
from data_pipelines.readers.tokenized import AUTHORS_FILES, read_authors_split
from data_pipelines.records import Log, Record
from data_pipelines.sources import SourceFile, decode
from jaxchild.errors import InputError


def read_file(file: SourceFile, content: bytes, options: Options, log: Log) -> tuple[str, list[Record]]:
    text = decode(content, file.name, options.encoding, log)
    if file.path.name in AUTHORS_FILES:
        return "authors", list(read_authors_split(file, text, options, log))
    if file.suffix == ".cha":
        return "chat", list(read_chat(file, text, options, log))
    if file.suffix == ".txt":
        return "text", list(read_plain_text(file, text, options, log))
    raise InputError(f"{file.name}: unknown format.")


FORMATS = ("chat", "text")
