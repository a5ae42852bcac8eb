"""Each word's nearest images: by name always, and as pictures only when they are asked for."""

import base64
import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from experiments.analysis_tools.context import Evaluation
from experiments.analysis_tools.scoring import Similarities
from experiments.analysis_tools.tidy import Rows, Schema, columns_of
from experiments.analysis_tools.trial_sets import Scorable

NEAREST = Schema(
    "nearest_frames", set=str, word=str, rank=int, image=str, cosine=float, is_its_own=int, jpeg=str
)
_NEAREST, _WORDS_PICTURED, _THUMBNAIL = 5, 24, (112, 112)


def nearest_rows(
    evaluation: Evaluation, trials: Scorable, question: Similarities, counts: Mapping[str, int]
) -> Rows:
    """By the mean cosine over seeds, with the commonest word first."""
    cosines = np.mean([own for _, own in evaluation.own.answers(question)], axis=0)
    shown = {
        pair
        for each in trials.trials
        for pair in zip((each.word, *each.foil_words), each.images, strict=True)
    }
    rows: list[dict[str, Any]] = [
        {"word": word, "rank": rank, "image": trials.images[image], "cosine": row[image], "jpeg": None}
        | {"is_its_own": (word, trials.images[image]) in shown}
        for word, row in sorted(zip(trials.words, cosines, strict=True), key=lambda pair: -counts[pair[0]])
        for rank, image in enumerate(np.argsort(-row, kind="stable")[:_NEAREST], 1)
    ]
    if evaluation.request.frames_from is not None:
        with evaluation.notices.attempt(f"Pictures of the nearest frames, {trials.name}"):
            pictured = rows[: _WORDS_PICTURED * min(_NEAREST, len(trials.images))]
            for row, picture in zip(
                pictured, trials.pictures_of([row["image"] for row in pictured]), strict=True
            ):
                row["jpeg"] = picture and _as_text(picture)
    return NEAREST.rows(set=trials.name, **columns_of(rows))


def _as_text(picture: Any) -> str:
    stream = io.BytesIO()
    picture.resize(_THUMBNAIL).save(stream, "JPEG", quality=85)
    return base64.b64encode(stream.getvalue()).decode()
