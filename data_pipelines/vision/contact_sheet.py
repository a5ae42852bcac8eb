"""A page of frames beside their utterances, for checking timing and orientation by eye."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from jinja2 import Environment, StrictUndefined
from PIL import Image

from data_pipelines.vision.clips import Clip
from data_pipelines.vision.frames import read_frames
from jaxchild.data.corpus import Corpus
from jaxchild.files import write_text

_Item = TypeVar("_Item")
_ROWS, _COLUMNS = 24, 6


def write_contact_sheet(path: Path, corpus: Corpus, plan: Mapping[Clip, list[int]], rotate: int) -> None:
    rows = []
    for clip in _spread([clip for clip in plan if clip.frames], _ROWS):
        frames, problems = read_frames(clip, rotate)
        rows.append(
            {
                "utterance": corpus.utterances[plan[clip][0]],
                "file": clip.files[0].name,
                "frames": [(frame.label, _as_text(frame.image)) for frame in _spread(frames, _COLUMNS)],
                "problem": problems[0].message if problems else "",
            }
        )
    template = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    page = Environment(autoescape=True, undefined=StrictUndefined).from_string(template)
    write_text(path, page.render(corpus=corpus, rows=rows, rotate=rotate))


def _spread(items: Sequence[_Item], most: int) -> list[_Item]:
    return [items[round(place)] for place in np.linspace(0, len(items) - 1, min(most, len(items)))]


def _as_text(image: Image.Image) -> str:
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=80)
    return base64.b64encode(stream.getvalue()).decode()
