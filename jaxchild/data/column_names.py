"""The headers by which the readers recognise a table's columns, in the spelling of `column_key`.

If a table has several of a column's names, the one listed first is used.
"""

_Columns = dict[str, tuple[str, ...]]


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


def _of_sentences(words: str) -> tuple[str, ...]:
    forms = ("{}", "sentence_{}", "{}_sentence", "sent_{}", "{}_sent")
    return tuple(form.format(word) for word in words.split() for form in forms)


_GROUPS = {
    "paradigm": ("paradigm", "linguistic_paradigm", "subphenomenon", "paradigms", "subphenomena"),
    "uid": ("uid", "pid"),
    "phenomenon": ("phenomenon", "linguistics_term", "linguistic_phenomenon", "linguistic_term", "phenomena"),
    # These group the pairs only where the columns above do not.
    "category": ("category", "construction"),
    "subtype": ("subtype", "subcategory", "condition", "cond", "condition_name"),
}
PAIR_COLUMNS = {
    "grammatical": (*_of_sentences("grammatical good acceptable correct"), "sen"),
    "ungrammatical": (*_of_sentences("ungrammatical bad unacceptable incorrect wrong"), "wrong_sen"),
}
# COMPS gives two beginnings and one ending.
_COMPS = {"grammatical": ("prefix_acceptable",), "ungrammatical": ("prefix_unacceptable",)}
# In RuBLiMP the source is the grammatical sentence. Elsewhere it may not be, so its own columns are required.
_RUBLIMP = {"grammatical": ("source_sentence",), "ungrammatical": ("target_sentence",)}
# A sentence to a row, with its label. CLiMP's columns have only numbers.
_LABELLED: _Columns = {
    "sentence": ("sentence", "text"),
    "label": ("label", "grammatical", "grammaticality", "acceptable", "acceptability"),
}
_CLIMP: _Columns = {"phenomenon": ("0",), "paradigm": ("1",), "sentence": ("2",), "label": ("3",)}
_PAIR_NUMBERS = ("pair", "pair_id", "pair_number", "item", "item_id", "item_number", "item_no")
# For each way of setting out minimal pairs, the columns that it needs and those that it may have.
PAIR_TABLES: tuple[tuple[_Columns, _Columns], ...] = (
    (PAIR_COLUMNS, _GROUPS),
    ({**_COMPS, "ending": ("property_phrase",)}, _GROUPS),
    ({**_RUBLIMP, "rublimp": ("pid", "source_word", "subtype", "tree_depth")}, _GROUPS),
    (_LABELLED, {**_GROUPS, "item": _PAIR_NUMBERS}),
    (_CLIMP, {}),
)

ITEM_COLUMNS = {
    "item": ("item", "item_number", "item_id", "item_no"),
    "condition": ("condition", "condition_name", "cond"),
}
REGION_COLUMNS = {
    "region": ("region_number", "region", "region_name"),
    "region_name": ("region_name",),
    "text": ("text", "content", "words", "word", "sentence", "stimulus"),
    "prediction": ("prediction", "predictions", "formula"),
    "type": ("type", "item_type", "trial_type", "stimulus_type", "sentence_type"),
}
SURPRISAL_COLUMNS = {"surprisal": ("surprisal_bits", "surprisal", "bits", "value")}

WORDBANK_COLUMNS = {"word": ("item_definition", "definition")}
WORD_COLUMNS = {"word": ("word", "words", "lemma")}
CATEGORY_COLUMNS = {"category": ("category", "categories", "semantic_category")}
ANIMACY_COLUMNS = {"rating": ("AnimPhysical", "animacy", "animacy_rating")}
