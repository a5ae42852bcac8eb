"""The frames that a player would show at given times."""

import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

import av
from PIL import Image, ImageOps

from data_pipelines.vision.clips import Problem

# Time stamps are rounded to the container's clock, which may tick only once a millisecond.
_TOLERANCE = 0.0006
_RETREATS = (0, 1, 5, 30)
_LATEST_FIRST_PICTURE = 1.0


class _DamageError(Exception):
    pass


_FAULTS = (av.FFmpegError, OSError, _DamageError)


class _Picture(NamedTuple):
    start: float
    end: float  # by its own duration, which matters only if no picture follows
    frame: av.VideoFrame


def frames_at(path: Path, times: Sequence[float]) -> Iterator[Image.Image | Problem]:
    """For each time, in rising order, the upright frame or why there is none."""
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
    """Seeks once, then decodes forwards. A frame's number says nothing of its time when the rate varies."""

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
        # Clips are decoded side by side, and a decoder on several threads does not always flag damage.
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
        # AVI stores no times of showing, and FFmpeg's guesses at them are out of order.
        by_decoding_time = self._container.format.name == "avi"
        tick = float(self._stream.time_base or 0)
        end = None
        packets = dropwhile(lambda packet: not packet.is_keyframe, self._container.demux(self._stream))
        for frame in (frame for packet in packets for frame in packet.decode()):
            stamp = frame.dts if by_decoding_time else frame.pts
            start = end if stamp is None else stamp * tick - self._origin
            # The decoder paints over damage, and the wrong picture would pass for a frame.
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
        if a * d < b * c:  # a mirror, as front cameras set, and then a turn
            image, a, b = ImageOps.mirror(image), -a, -b
        return image.rotate(-round(math.degrees(math.atan2(b, a))), expand=True)
