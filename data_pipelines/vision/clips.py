"""Which frames go with each utterance, and in which files they lie."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from unicodedata import normalize

from data_pipelines.readers.sources import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from data_pipelines.records import SUBTITLE_LANGUAGE, some_of
from jaxchild.data.corpus import Corpus
from jaxchild.errors import InputError

FRAMES_PER_SECOND, MOST_FRAMES = 5, 32
NOTHING_TO_SHOW = "no time or image"


class Problem(NamedTuple):
    """Why a frame is missing. Problems are counted by `reason`."""

    reason: str
    message: str


class Clip(NamedTuple):
    """The frames of one or more utterances: still images, or moments of one video."""

    name: str  # it does not change when the files move
    files: tuple[Path, ...] = ()
    times: tuple[float, ...] = ()
    problems: tuple[Problem, ...] = ()

    @property
    def frames(self) -> int:
        return len(self.times or self.files)


# Each distinct clip, with the numbers of its utterances.
Plan = dict[Clip, list[int]]


def frame_times(start: float, end: float | None) -> tuple[float, ...]:
    steps = 0 if end is None else math.floor(round((end - start) * FRAMES_PER_SECOND, 6))
    count = min(max(steps, 1), MOST_FRAMES)
    return tuple(round(start + step / FRAMES_PER_SECOND, 6) for step in range(count))


def recording_names(corpus: Corpus) -> list[str]:
    """Each utterance's session, as CHILD/SESSION if two children have a session of that name."""
    uses = Counter(session for _, session in {(u.child, u.session) for u in corpus.utterances})
    return [f"{u.child}/{u.session}" if uses[u.session] > 1 else u.session for u in corpus.utterances]


def plan_clips(corpus: Corpus, places: Sequence[Path]) -> Plan:
    """Find each utterance's frames in `places`. If there are none, look beside the transcripts."""
    places = places or [Path(folder) for folder in corpus.provenance.get("folders", ())]
    media, links, recordings = _Media(places), corpus.provenance.get("media", {}), recording_names(corpus)
    # Wang et al.'s splits name extracted frames. If none of them is here, the videos are used instead.
    has_images = any(media.images(name) for utterance in corpus.utterances for name in utterance.images or ())
    is_only_video = len(set(recordings)) == len(media.places) == 1 and media.places[0].is_file()
    videos_of = cache(lambda name: media.places if is_only_video else _session_videos(name, media, links))
    plan: Plan = defaultdict(list)
    for number, (utterance, name) in enumerate(zip(corpus.utterances, recordings, strict=True)):
        if utterance.images and (has_images or utterance.start is None):
            clip = _image_clip(utterance.images[:MOST_FRAMES], media)
        elif utterance.start is None:
            problem = Problem(NOTHING_TO_SHOW, f"Some utterances of '{name}' have no time and no image.")
            clip = Clip(name, problems=(problem,))
        elif len(paths := videos_of(name)) == 1:
            times = frame_times(utterance.start, utterance.end)
            clip = Clip(f"{name}@{utterance.start:.3f}", (paths[0],), times)
        else:
            linked = PurePosixPath(links.get(name, name)).name
            sought = name if name.endswith(linked) else f"{name}' or '{linked}"
            clip = Clip(name, problems=(_not_one("video", sought, paths),))
        plan[clip].append(number)
    if not any(clip.frames for clip in plan):
        searched = some_of([str(place) for place in places]) or "no folder"
        raise InputError(
            f"No utterance has a frame. {next(iter(plan)).problems[0].message} Searched: {searched}. "
            "Give the folder of the videos or images as --media."
        )
    return dict(plan)


class _Media:
    """Finds files by the end of their path. It searches the folders only if a name is not a direct path."""

    def __init__(self, places: Sequence[Path]) -> None:
        self.places = list(dict.fromkeys(place.resolve() for place in places))

    def images(self, name: str) -> list[Path]:
        name = name.replace("\\", "/")
        direct = {place / name for place in self.places if (place / name).is_file()}
        return sorted(direct) or self._ending_in(name, IMAGE_SUFFIXES)

    def videos(self, name: str) -> list[Path]:
        endings = (f"{name}{suffix}" for suffix in VIDEO_SUFFIXES)
        return [path for ending in endings for path in self._ending_in(ending, VIDEO_SUFFIXES)]

    def _ending_in(self, ending: str, suffixes: Sequence[str]) -> list[Path]:
        parts = PurePosixPath(_key(ending)).parts
        if not parts or not parts[-1].endswith(tuple(suffixes)):
            return []
        paths = (Path(folder, name) for folder, name in self._by_name.get(parts[-1], ()))
        return sorted(path for path in paths if tuple(map(_key, path.parts[-len(parts) :])) == parts)

    @cached_property
    def _by_name(self) -> dict[str, set[tuple[str, str]]]:
        found = defaultdict(set)
        visited = set()
        for place in self.places:
            if place.is_file():
                found[_key(place.name)].add((str(place.parent), place.name))
            for folder, inner, names in os.walk(place, followlinks=True):
                if (real := os.path.realpath(folder)) in visited:
                    inner.clear()
                    continue
                visited.add(real)
                inner[:] = sorted(name for name in inner if not name.startswith("."))
                for name in names:
                    found[_key(name)].add((folder, name))
        return found


def _key(name: str) -> str:
    return normalize("NFKC", name).casefold()


def _image_clip(names: Sequence[str], media: _Media) -> Clip:
    found = {name: media.images(name) for name in names}
    files = tuple(found[name][0] for name in names if len(found[name]) == 1)
    problems = tuple(_not_one("image", name, paths) for name, paths in found.items() if len(paths) != 1)
    return Clip("|".join(names), files, problems=problems)


def _not_one(kind: str, name: str, paths: Sequence[Path]) -> Problem:
    if not paths:
        return Problem(f"{kind} not found", f"No {kind} is called '{name}'.")
    listed = some_of([str(path) for path in paths], 3)
    return Problem(f"several {kind}s of one name", f"The {kind} '{name}' could be any of {listed}.")


def _session_videos(name: str, media: _Media, links: Mapping[str, str]) -> list[Path]:
    """Return the videos that have a session's name or, unless that is just one, those that it links."""
    named = media.videos(name) or media.videos(SUBTITLE_LANGUAGE.sub("", name))
    if len(named) == 1 or name not in links:
        return named
    # The files may have moved, so try ever shorter endings of the linked path. Cameras reuse file names,
    # so stop before the ending would also fit another transcript's link.
    others, parts = set(links.values()) - {links[name]}, links[name].strip("/").split("/")
    for ending in ("/".join(parts[first:]) for first in range(len(parts))):
        if any(other.endswith(f"/{ending}") for other in others):
            break
        if found := media.videos(ending):
            return found
    return named
