"""A clip's frames as pictures: read from images or a video, turned upright, cropped and augmented."""

import base64
import io
import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import dropwhile
from pathlib import Path
from random import Random
from typing import NamedTuple, TypeVar

import av
import numpy as np
from jinja2 import Environment, StrictUndefined
from PIL import Image, ImageFilter, ImageOps

from data_pipelines.vision.clips import Clip, Plan, Problem
from jaxchild.data.corpus import Corpus
from jaxchild.files import write_text

SIDE = 224
_SHORT_SIDE, _BELOW_CENTRE = 256, 16
_AREAS, _RATIOS, _BLUR_RADII = (0.2, 1.0), (3 / 4, 4 / 3), (0.1, 2.0)
_CROP_TRIES = 10

_Item = TypeVar("_Item")
_SHEET_ROWS, _SHEET_COLUMNS = 24, 6

# Time stamps are rounded to the container's clock, which may tick only once a millisecond.
_TOLERANCE = 0.0006
_RETREATS = (0, 1, 5, 30)  # seconds to seek before the wanted time, tried in turn
_LATEST_FIRST_PICTURE = 1.0  # seconds


class Frame(NamedTuple):
    label: str  # its time, or its file's name
    image: Image.Image


class _DamageError(Exception):
    """A video has no picture, or one that cannot be trusted."""


_FAULTS = (av.FFmpegError, OSError, _DamageError)


class _Picture(NamedTuple):
    start: float
    end: float  # by its own duration, which matters only if no picture follows
    frame: av.VideoFrame


def read_frames(clip: Clip, rotate: int) -> tuple[list[Frame], list[Problem]]:
    """The frames that can be read, turned `rotate` degrees clockwise, and why the others cannot."""
    frames, problems = [], list(clip.problems)
    if clip.times:
        labels, pictures = [f"{time:.2f} s" for time in clip.times], frames_at(clip.files[0], clip.times)
    else:
        labels, pictures = [path.name for path in clip.files], map(read_still, clip.files)
    for label, found in zip(labels, pictures, strict=True):
        if isinstance(found, Problem):
            problems.append(found)
        else:
            frames.append(Frame(label, crop(found.rotate(-rotate, expand=True))))
    return frames, problems


def read_still(path: Path) -> Image.Image | Problem:
    try:
        # The file is opened here because, given a path, Pillow scrambles a rotated, uncompressed TIFF.
        with path.open("rb") as file, Image.open(file) as stored:
            image = ImageOps.exif_transpose(stored)
        if image.mode.startswith(("I", "F")):  # grey of 16 or 32 bits, which Pillow would clip at 255
            levels = np.asarray(image)
            if image.mode.startswith("I;16") or (image.mode == "I" and stored.format != "TIFF"):
                grey = levels >> 8
            elif levels.min() >= 0 and levels.max() <= 255:
                grey = np.rint(levels * (255 if levels.max() <= 1 else 1))
            else:
                message = f"{path} does not say which value is white. Save it with 8 or 16 bits."
                return Problem("image damaged", message)
            clear = levels == image.info.get("transparency")
            image = Image.fromarray(np.where(clear, 255, grey).astype(np.uint8))
        if image.has_transparency_data:  # on white, as a viewer shows it
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        return Problem("image damaged", f"{path} cannot be read ({type(error).__name__}).")


def crop(image: Image.Image) -> Image.Image:
    """Return the paper's crop. An image of 224 x 224, like Wang et al.'s frames, is taken to be cropped."""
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
    for _ in range(_CROP_TRIES):
        area = SIDE**2 * random.uniform(*_AREAS)
        ratio = math.exp(random.uniform(*map(math.log, _RATIOS)))
        width, height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if max(width, height) <= SIDE:
            left, top = (int(random.random() * (SIDE - length + 1)) for length in (width, height))
            return left, top, left + width, top + height
    return 0, 0, SIDE, SIDE


def write_contact_sheet(path: Path, corpus: Corpus, plan: Plan, rotate: int) -> None:
    """Write a page of frames beside their utterances, for checking timing and orientation by eye."""
    rows = []
    for clip in _spread([clip for clip in plan if clip.frames], _SHEET_ROWS):
        frames, problems = read_frames(clip, rotate)
        shown = [(frame.label, _as_base64(frame.image)) for frame in _spread(frames, _SHEET_COLUMNS)]
        utterance, problem = corpus.utterances[plan[clip][0]], problems[0].message if problems else ""
        rows.append({"utterance": utterance, "file": clip.files[0].name, "frames": shown, "problem": problem})
    template = Path(__file__).with_name("contact_sheet.html").read_text(encoding="utf-8")
    page = Environment(autoescape=True, undefined=StrictUndefined).from_string(template)
    write_text(path, page.render(corpus=corpus, rows=rows, rotate=rotate))


def _spread(items: Sequence[_Item], most: int) -> list[_Item]:
    return [items[round(place)] for place in np.linspace(0, len(items) - 1, min(most, len(items)))]


def _as_base64(image: Image.Image) -> str:
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=80)
    return base64.b64encode(stream.getvalue()).decode()


def frames_at(path: Path, times: Sequence[float]) -> Iterator[Image.Image | Problem]:
    """Yield the frame that a player would show at each time, or why there is none. The times must rise."""
    try:
        player = _Player(path)
    except _FAULTS:
        yield from [Problem("video damaged", f"{path} is cut short, or is not a video.")] * len(times)
        return
    with closing(player):
        for time in times:
            try:
                frame = player.shown_at(time)
            except _FAULTS:
                yield Problem("video damaged", f"{path} is damaged near {time:g} s.")
                continue
            if frame is None:
                yield Problem("time past the end", f"{path} has ended by {time:g} s.")
            else:
                yield player.upright(frame)


class _Player:
    """Seeks once, then decodes forwards. It goes by time stamps, as the frame rate may vary."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._open()
        self._origin = (self._container.start_time or 0) / av.time_base
        self._duration = (self._container.duration or math.inf) / av.time_base
        self._pictures: Iterator[_Picture] | None = None
        self._shown: _Picture | None = None
        self._next: _Picture | None = None

    def _open(self) -> None:
        self._container = av.open(str(self._path.absolute()), metadata_errors="ignore")
        if not self._container.streams.video or self._container.streams.video[0].codec_context is None:
            self.close()
            raise _DamageError
        self._stream = self._container.streams.video[0]
        # A decoder on several threads does not always report damage. Clips are decoded in parallel anyway.
        self._stream.codec_context.thread_count = 1

    def close(self) -> None:
        self._container.close()

    def shown_at(self, time: float) -> av.VideoFrame | None:
        time += _TOLERANCE
        pictures, self._pictures = self._pictures or self._seek(time), None  # after a fault, seek again
        while self._next is not None and self._next.start <= time:
            self._shown, self._next = self._next, None
            try:
                self._next = next(pictures, None)
            except _FAULTS:
                if time < self._shown.end:
                    return self._shown.frame
                raise
        self._pictures = pictures
        if self._shown is not None:
            return self._shown.frame if self._next is not None or time < self._shown.end else None
        if self._next is None or self._next.start > _LATEST_FIRST_PICTURE:
            raise _DamageError
        return self._next.frame  # the picture starts a little after the sound

    def _seek(self, time: float) -> Iterator[_Picture]:
        self._shown = None
        # A container without an index may land past the time, or past the last key frame.
        for retreat in _RETREATS:
            if (target := min(time, self._duration) - retreat) <= 0:
                break
            with suppress(av.error.PermissionError):  # what FFmpeg raises when it finds no key frame
                self._container.seek(int((self._origin + target) * av.time_base))
                pictures = self._decode()
                self._next = next(pictures, None)
                if self._next is not None and self._next.start <= time:
                    return pictures
        self.close()
        self._open()
        pictures = self._decode()
        self._next = next(pictures, None)
        return pictures

    def _decode(self) -> Iterator[_Picture]:
        # AVI stores no presentation times, and FFmpeg's guesses at them are out of order.
        by_decoding_time = self._container.format.name == "avi"
        tick = float(self._stream.time_base or 0)
        end = None
        packets = dropwhile(lambda packet: not packet.is_keyframe, self._container.demux(self._stream))
        for frame in (frame for packet in packets for frame in packet.decode()):
            stamp = frame.dts if by_decoding_time else frame.pts
            start = end if stamp is None else stamp * tick - self._origin
            # The decoder hides damage by filling in the picture, which must not be taken for a real frame.
            if frame.is_corrupt:
                raise _DamageError
            if start is None:
                return
            end = start + (frame.duration * tick or 1 / float(self._stream.average_rate or 25))
            yield _Picture(start, end, frame)

    def upright(self, frame: av.VideoFrame) -> Image.Image:
        image = frame.to_image()
        if (aspect := self._stream.sample_aspect_ratio or 1) != 1:  # camcorders' pixels are not square
            image = image.resize((round(image.width * aspect), image.height))
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
            return image
        a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
        if a * d < b * c:  # the picture is mirrored, as by a front camera
            image, a, b = ImageOps.mirror(image), -a, -b
        return image.rotate(-round(math.degrees(math.atan2(b, a))), expand=True)
