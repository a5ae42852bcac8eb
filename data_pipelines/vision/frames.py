"""A clip's frames, upright and cropped."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from data_pipelines.vision.clips import Clip, Problem
from data_pipelines.vision.views import crop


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
