"""Clips to a feature store. Threads decode while the network runs, and an interrupted run resumes."""

import hashlib
import json
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from random import Random
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from data_pipelines.vision.clips import Clip, Plan, Problem
from data_pipelines.vision.frames import SIDE, augment, read_frames
from data_pipelines.vision.store import Job, StoreWriter, Tally
from data_pipelines.vision.weights import Encoder
from jaxchild.data.features import scene_fingerprint
from jaxchild.errors import InputError
from jaxchild.machine import usable_cores
from jaxchild.vision.resnext import ResNeXt, encode, map_ahead

_SECONDS_BETWEEN_CHECKPOINTS = 10
# Each decoder holds two clips in memory, with all their views.
_MOST_DECODERS = 16
_SECONDS_BETWEEN_PLAIN_LINES = 60


class Viewing(NamedTuple):
    views: int  # augmented views, beside the plain one
    rotate: int = 0
    seed: int = 0


class Decoded(NamedTuple):
    pixels: UInt8[np.ndarray, "frame view side side 3"]
    problems: list[Problem]


def extract(job: Job, plan: Plan, encoder: Encoder, viewing: Viewing, *, quiet: bool) -> Tally:
    """Encode the plan's clips into a feature store."""
    corpus, (network, described) = job.corpus, encoder
    inputs = {"corpus": scene_fingerprint(corpus), "weights": described["sha256"], "media": _checksum(plan)}
    frame_shape = (1 + viewing.views, network.architecture.width)
    writer = StoreWriter(job.folder, frame_shape, inputs | viewing._asdict(), overwrite=job.overwrite)
    saved = writer.resumed
    done, mean_frames = int(saved.get("done", 0)), int(saved.get("mean_frames", 0))
    spans = saved.get("spans", np.zeros((len(corpus.utterances), 2), np.int64))
    pixel_sum = saved.get("pixel_sum", np.zeros((SIDE, SIDE, 3), np.int64))
    tally = Tally(**json.loads(str(saved.get("tally", "{}"))))

    clips = list(plan)[done:]
    total, left = (sum(clip.frames for clip in some) for some in (plan, clips))
    writer.check_room(left)
    last_checkpoint = time.monotonic()
    with _progress(total, left, writer.frame_bytes, quiet) as advance:
        for clip, (decoded, vectors) in zip(clips, encode_clips(network, clips, viewing), strict=True):
            numbers = plan[clip]
            spans[numbers] = writer.append(vectors, clip.name)
            tally.add(decoded.problems, len(vectors), len(numbers))
            if any(corpus.utterances[number].split == "train" for number in numbers):
                pixel_sum += decoded.pixels[:, 0].sum(axis=0, dtype=np.int64)
                mean_frames += len(vectors)
            done += 1
            advance(clip.frames)
            if time.monotonic() - last_checkpoint >= _SECONDS_BETWEEN_CHECKPOINTS or done == len(plan):
                state = {"done": done, "mean_frames": mean_frames, "spans": spans, "pixel_sum": pixel_sum}
                writer.checkpoint(state | {"tally": json.dumps(tally.as_json())})
                last_checkpoint = time.monotonic()
    if not mean_frames:
        first = next(iter(tally.messages), "The training split is empty.")
        raise InputError(f"No training utterance has a frame. {first} Check the files and the times.")
    tally.check(corpus, job.max_lost)  # after the last checkpoint, so that accepting the loss repeats no work
    [mean] = encode(network, [pixel_sum / mean_frames])
    described = {**described, **viewing._asdict(), "mean": "the encoding of the mean training image"}
    writer.finish(corpus, spans, mean, described, tally.as_json())
    return tally


def encode_clips(
    network: ResNeXt, clips: Sequence[Clip], viewing: Viewing
) -> Iterator[tuple[Decoded, Float[np.ndarray, "frame view width"]]]:
    """Each clip's pixels and features, in order. A batch of the network may span several clips."""
    waiting: deque[Decoded] = deque()
    ready: list[np.ndarray] = []

    def images() -> Iterator[np.ndarray]:
        threads = min(usable_cores(), _MOST_DECODERS)
        for decoded in map_ahead(partial(_decode, viewing=viewing), clips, threads):
            waiting.append(decoded)
            yield from decoded.pixels.reshape(-1, SIDE, SIDE, 3)

    def complete() -> Iterator[tuple[Decoded, np.ndarray]]:
        while waiting and len(ready) >= (count := len(waiting[0].pixels) * (1 + viewing.views)):
            vectors, ready[:count] = np.array(ready[:count]), []
            yield waiting.popleft(), vectors.reshape(-1, 1 + viewing.views, network.architecture.width)

    for vector in encode(network, images()):
        ready.append(vector)
        yield from complete()
    yield from complete()


def _decode(clip: Clip, viewing: Viewing) -> Decoded:
    frames, problems = read_frames(clip, viewing.rotate)
    pixels = np.empty((len(frames), 1 + viewing.views, SIDE, SIDE, 3), np.uint8)
    for views, frame in zip(pixels, frames, strict=True):
        # Seeded by the frame, so that its views depend on neither the other frames nor an interruption.
        random = Random(f"{viewing.seed}/{clip.name}/{frame.label}")
        views[:] = np.array([frame.image, *(augment(frame.image, random) for _ in range(viewing.views))])
    return Decoded(pixels, problems)


def _checksum(clips: Iterable[Clip]) -> str:
    """Hash the clips and their files' sizes, but not their paths, so that the files may move."""
    digest = hashlib.sha256()
    for clip in clips:
        sizes = [path.stat().st_size if path.exists() else None for path in clip.files]
        digest.update(json.dumps([clip.name, clip.times, sizes]).encode())
    return digest.hexdigest()


@contextmanager
def _progress(total: int, left: int, frame_bytes: int, quiet: bool) -> Iterator[Callable[[int], None]]:
    """Show a bar on a terminal, and plain lines elsewhere. Yield a function to call with the frames done."""
    console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True, quiet=quiet)
    resuming = f" Resuming with {left:,} left." if left < total else ""
    console.print(f"Encoding {total:,} frames, which need {total * frame_bytes / 1e6:,.1f} MB.{resuming}")
    columns = (BarColumn(16), TextColumn("{task.description}"))
    bar = Progress(*columns, console=console, transient=True, disable=quiet or not console.is_terminal)
    line = bar.add_task("", total=left)
    started = last_line = time.monotonic()
    done = 0

    def advance(frames: int) -> None:
        nonlocal done, last_line
        done += frames
        now = time.monotonic()
        remaining = timedelta(seconds=round((left - done) * (now - started) / max(done, 1)))
        text = f"{total - left + done:,} of {total:,} frames, {remaining} left"
        bar.update(line, completed=done, description=text)
        if not console.is_terminal and now - last_line >= _SECONDS_BETWEEN_PLAIN_LINES:
            console.print(text)
            last_line = now

    try:
        with bar:
            yield advance
    except KeyboardInterrupt:
        console.print("Interrupted. The same command resumes.")
        raise
