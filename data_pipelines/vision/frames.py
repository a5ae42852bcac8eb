"""A clip's frames, upright and cropped."""

import base64
import io
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple, TypeVar

import numpy as np
from jinja2 import Environment, StrictUndefined
from PIL import Image, ImageFilter, ImageOps

from data_pipelines.vision.clips import Clip, Problem
from jaxchild.data.corpus import Corpus
from jaxchild.files import write_text


class Frame(NamedTuple):
    label: str  # its time, or its file's name
    image: Image.Image


def read_frames(clip: Clip, rotate: int) -> tuple[list[Frame], list[Problem]]:
    """The frames that can be read, turned `rotate` degrees clockwise, and why the others cannot."""
    frames, problems = [], list(clip.problems)
    for label, found in _pictures(clip):
        if isinstance(found, Problem):
            problems.append(found)
        else:
            frames.append(Frame(label, crop(found.rotate(-rotate, expand=True))))
    return frames, problems


def _pictures(clip: Clip) -> Iterator[tuple[str, Image.Image | Problem]]:
    if not clip.times:
        return ((path.name, read_still(path)) for path in clip.files)
    from data_pipelines.vision.video import frames_at

    return zip((f"{time:.2f} s" for time in clip.times), frames_at(clip.files[0], clip.times), strict=True)


def read_still(path: Path) -> Image.Image | Problem:
    try:
        # Given a path, Pillow maps an uncompressed TIFF into memory, and scrambles one that lies on its side.
        with path.open("rb") as file, Image.open(file) as stored:
            image = ImageOps.exif_transpose(stored)
        if image.mode.startswith(("I", "F")):  # Pillow would clip deep grey to 0 to 255
            levels = np.asarray(image)
            if image.mode.startswith("I;16") or (image.mode == "I" and stored.format != "TIFF"):
                grey = levels >> 8
            elif levels.min() >= 0 and levels.max() <= 255:
                grey = np.rint(levels * (255 if levels.max() <= 1 else 1))
            else:
                return Problem(
                    "image damaged", f"{path} does not say which value is white. Save it with 8 or 16 bits."
                )
            clear = levels == image.info.get("transparency")
            image = Image.fromarray(np.where(clear, 255, grey).astype(np.uint8))
        if image.has_transparency_data:  # on white, as a viewer shows it
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        return Problem("image damaged", f"{path} cannot be read ({type(error).__name__}).")


SIDE = 224
_SHORT_SIDE, _BELOW_CENTRE = 256, 16
_AREAS, _RATIOS, _BLUR_RADII = (0.2, 1.0), (3 / 4, 4 / 3), (0.1, 2.0)
_TRIES = 10


def crop(image: Image.Image) -> Image.Image:
    """The plain view. An image of that size is taken to be cropped already, as the authors' frames are."""
    if image.size == (SIDE, SIDE):
        return image
    width, height = (length * _SHORT_SIDE // min(image.size) for length in image.size)
    left, top = (width - SIDE) // 2, (height - SIDE) // 2 + _BELOW_CENTRE
    across, down = image.width / width, image.height / height
    # Only the part that is kept is resized.
    right, bottom = min((left + SIDE) * across, image.width), min((top + SIDE) * down, image.height)
    return image.resize((SIDE, SIDE), Image.Resampling.BICUBIC, (left * across, top * down, right, bottom))


def augment(plain: Image.Image, random: Random) -> Image.Image:
    """torchvision's RandomResizedCrop, then a blur and a mirror, each half of the time."""
    view = plain.crop(random_box(random)).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    if random.random() < 0.5:
        view = view.filter(ImageFilter.GaussianBlur(random.uniform(*_BLUR_RADII)))
    return view.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else view


def random_box(random: Random) -> tuple[int, int, int, int]:
    for _ in range(_TRIES):
        area = SIDE**2 * random.uniform(*_AREAS)
        ratio = math.exp(random.uniform(*map(math.log, _RATIOS)))
        width, height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if max(width, height) <= SIDE:
            left, top = (int(random.random() * (SIDE - length + 1)) for length in (width, height))
            return left, top, left + width, top + height
    return 0, 0, SIDE, SIDE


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
    template = Path(__file__).with_name("contact_sheet.html").read_text(encoding="utf-8")
    page = Environment(autoescape=True, undefined=StrictUndefined).from_string(template)
    write_text(path, page.render(corpus=corpus, rows=rows, rotate=rotate))


def _spread(items: Sequence[_Item], most: int) -> list[_Item]:
    return [items[round(place)] for place in np.linspace(0, len(items) - 1, min(most, len(items)))]


def _as_text(image: Image.Image) -> str:
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=80)
    return base64.b64encode(stream.getvalue()).decode()
