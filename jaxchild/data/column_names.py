"""The headers by which every reader knows a table's columns, spelt as `column_key` spells them.

Of a column's names, the first that a table has is used.
"""


def _with_units(names: str) -> tuple[str, ...]:
    units = ("", "_s", "_sec", "_secs", "_seconds", "_ms", "_msec", "_milliseconds", "_min", "_minutes")
    return tuple(f"{name}{time}{unit}" for name in names.split() for time in ("", "_time") for unit in units)


TRANSCRIPT_COLUMNS = {
    "text": (
        "utterance", "text", "transcription", "transcript", "sentence", "gloss", "speech", "tokens",
        "caption",
    ),
    "speaker": (
        "speaker", "speaker_code", "speaker_id", "speaker_name", "participant", "who", "talker",
        "speaker_label", "speaker_type",
    ),
    "role": ("role", "speaker_role"),
    "session": (
        "session", "session_id", "recording", "video", "video_name", "file", "filename", "file_name",
        "video_id", "recording_id", "recording_filename", "transcript_id", "file_id", "session_name",
        "recording_name",
    ),
    "child": (
        "child", "child_id", "child_name", "target_child", "subject", "subject_id", "target_child_name",
        "target_child_id",
    ),
    "age": tuple(
        f"{name}{unit}"
        for unit in (*(f"{at}_{n}" for n in ("months", "days", "weeks", "years") for at in ("", "_in")), "")
        for name in ("age", "child_age", "target_child_age")
    ),
    "start": (
        *_with_units("start onset begin"), "time", "timestamp", "segment_onset",
        *_with_units("utterance_start token_start word_start"),
    ),
    "end": (
        *_with_units("end offset stop"), "segment_offset", *_with_units("utterance_end token_end word_end"),
    ),
    "image": ("image", "image_file", "image_filename", "image_name", "image_path", "picture", "photo"),
}  # fmt: skip

TASK_COLUMNS = {
    "input": ("input", "source", "src", "command", "commands"),
    "target": ("target", "output", "tgt", "actions", "logical_form"),
    "split": ("split", "set"),
}
