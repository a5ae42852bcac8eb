"""The frames that a player would show at given times."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import av
from av.container import InputContainer
from PIL import Image

from data_pipelines.vision.clips import Problem

# Time stamps are rounded to the container's clock, which may tick only once a millisecond.
_TOLERANCE = 0.0006
_RETREATS = (0, 1, 5, 30, float("inf"))


def frames_at(path: Path, times: Sequence[float]) -> Iterator[Image.Image | Problem]:
    """For each time, in rising order, the upright frame or why there is none."""
    try:
        container = av.open(str(path.absolute()), metadata_errors="ignore")
    except (av.FFmpegError, OSError) as error:
        yield from [Problem("video damaged", f"{path} cannot be read ({error.strerror}).")] * len(times)
        return
    with container:
        if not container.streams.video or container.streams.video[0].codec_context is None:
            yield from [Problem("video damaged", f"{path} holds no picture that can be read.")] * len(times)
            return
        player = _Player(container)
        for time in times:
            try:
                frame = player.shown_at(time)
            except (av.FFmpegError, OSError, _DamageError):
                yield Problem("video damaged", f"{path} is damaged near {time:g} s.")
                continue
            if frame is None:
                yield Problem("time past the end", f"{path} has ended by {time:g} s.")
            else:
                yield _upright(frame, container.streams.video[0])


class _DamageError(Exception):
    pass


class _Player:
    """Seeks once, then decodes forwards. A frame's number says nothing of its time when the rate varies."""

    def __init__(self, container: InputContainer) -> None:
        self._container = container
        self._stream = container.streams.video[0]
        # By default the decoder paints over damage, and the wrong picture would pass for a frame.
        self._stream.codec_context.options = {"err_detect": "explode"}
        self._stream.codec_context.thread_count = 1
        self._origin = (container.start_time or 0) / av.time_base
        self._frames: Iterator[av.VideoFrame] | None = None
        self._shown: av.VideoFrame | None = None
        self._next: av.VideoFrame | None = None

    def shown_at(self, time: float) -> av.VideoFrame | None:
        time += self._origin + _TOLERANCE
        frames, self._frames = self._frames or self._seek(time), None  # after an error, seek again
        while self._next is not None and self._next.time <= time:
            self._shown, self._next = self._next, None
            try:
                self._next = next(frames, None)
            except (av.FFmpegError, _DamageError):
                if time < self._end_of(self._shown):
                    return self._shown
                raise
        self._frames = frames
        if self._shown is None:
            return self._next  # the picture starts a little after the sound
        return self._shown if self._next is not None or time < self._end_of(self._shown) else None

    def _seek(self, time: float) -> Iterator[av.VideoFrame]:
        # A container without an index may land past the time, or past the last key frame.
        for retreat in _RETREATS:
            target = max(time - retreat, self._origin)
            with suppress(av.error.PermissionError):  # what FFmpeg raises when it finds no key frame
                self._container.seek(int(target * av.time_base))
                frames = self._decode()
                self._shown, self._next = None, next(frames, None)
                if self._next is not None and self._next.time <= time + (target == self._origin):
                    return frames
        raise _DamageError

    def _decode(self) -> Iterator[av.VideoFrame]:
        for frame in self._container.decode(self._stream):
            if frame.is_corrupt or frame.pts is None:
                raise _DamageError
            yield frame

    def _end_of(self, frame: av.VideoFrame) -> float:
        if frame.duration and frame.time_base:
            return frame.time + float(frame.duration * frame.time_base)
        return frame.time + 1 / float(self._stream.average_rate or 25)


def _upright(frame: av.VideoFrame, stream: av.VideoStream) -> Image.Image:
    image = frame.to_image()
    if stream.sample_aspect_ratio not in (None, 0, 1):  # camcorders' pixels are not square
        image = image.resize((round(image.width * (stream.sample_aspect_ratio or 1)), image.height))
    return image.rotate(frame.rotation, expand=True)
