"""The JSON that speech recognisers write: a list of segments, alone or inside a larger result."""

from typing import Any

from data_pipelines.records import Log
from jaxchild.data.tables import Table, objects_table
from jaxchild.data.text import parse_json
from jaxchild.errors import InputError

# As Whisper and WhisperX, whisper.cpp, and Transformers call the list.
_LISTS = ("segments", "transcription", "chunks")


def json_table(text: str, name: str, log: Log) -> Table:
    """Return a row for each segment, or for each object of a plain list. Rows are numbered from 1."""
    content = parse_json(text, name)
    if isinstance(content, dict):
        content = next((content[key] for key in _LISTS if isinstance(content.get(key), list)), [content])
    if not isinstance(content, list) or (content and not any(isinstance(entry, dict) for entry in content)):
        raise InputError(f"{name}: not a list of segments. Save it as CSV, JSON Lines or plain text.")
    return objects_table(enumerate(map(_with_plain_times, content), 1), name, log.report)


def _with_plain_times(segment: Any) -> Any:
    match segment:
        case {"text": text, "offsets": {"from": start, "to": end}}:
            return {"text": text, "start_ms": start, "end_ms": end, "speaker": segment.get("speaker")}
        case {"text": text, "timestamp": [start, end]}:
            return {"text": text, "start_s": start, "end_s": end, "speaker": segment.get("speaker")}
        case {"text": _, "start": _, "end": _}:
            return {key: value for key, value in segment.items() if not isinstance(value, list | dict)}
    return segment
