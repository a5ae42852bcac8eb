"""The four-way trials that a run takes: those of its held-out frames, and those that the user gave."""

from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from data_pipelines import tokenizer_for
from data_pipelines.vision import trial_images
from data_pipelines.vision.trial_images import TrialSet
from experiments.analyses.contract import File, Option, Request
from jaxchild.data.corpus import Utterance
from jaxchild.data.vocabulary import SPECIAL_WORDS
from jaxchild.errors import InputError
from jaxchild.evaluation.spelling import word_in
from jaxchild.evaluation.trials import Trial, indexed, make_trials, scorable
from jaxchild.evaluation.word_classes import is_english, is_tagged
from jaxchild.runs.run import Run
from jaxchild.runs.sketch import stored_sketch
from jaxchild.scoring.cache import ScoreCache, digest

HELD_OUT = "held-out frames"
# As in the authors' Labeled-S, a word has up to 100 trials. The probe needs two images of each.
_MOST_WORDS, _MOST_TARGETS, _FEWEST_IMAGES = 100, 20, 2
Features = Float[np.ndarray, "image feature"]
# A study's runs share their trials' images, which take a minute to encode.
_LAST_ENCODED: dict[str, Features] = {}
_MOST_REMEMBERED = 4


def _folders(media: Sequence[File]) -> list[Path]:
    folders = [Path(each).expanduser().resolve() for each in media]
    if missing := [each for each in folders if not each.exists()]:
        raise InputError(f"--media {missing[0]} does not exist. Give a folder of videos or images.")
    return folders


def _read(source: File, *, media: Sequence[File], trial_words: Sequence[Any], **options: Any) -> Request:
    words: dict[str, str] = {}
    for given in trial_words:
        if isinstance(given, Mapping):
            words |= given
        elif len(sides := [side.strip() for side in given.split("=")]) == 2 and all(sides):
            words[sides[0]] = sides[1]
        else:
            raise InputError(f"--trial-word takes CATEGORY=WORD, such as cat=kitty, not '{given}'.")
    encoder, shrink = options["trial_encoder"], bool(options["shrink_trials"])
    trials = trial_images.open_trials(source, _folders(media), encoder, words, shrink)
    return {trials.name: asdict(trials)}


def _restored(stored: Mapping[str, Any]) -> TrialSet:
    trials = [Trial(word, target, tuple(foils), tuple(own)) for word, target, foils, own in stored["trials"]]
    return TrialSet(**{**stored, "trials": trials})


_MEDIA = Option("--media", "Where the frames or the trials' images lie.", Path, "PATH", repeats=True)
_ENCODER = Option("--trial-encoder", "The run's image weights, or your vectors as .npz.", str)
_WORD_HELP = "The word to ask for a category, such as cat=kitty."
_WORDS = Option("--trial-word", _WORD_HELP, str, "CATEGORY=WORD", repeats=True, keyword="trial_words")
_SHRINK = Option("--shrink-trials", "Show trial images at half size, as Vong et al. did.", bool)
TRIALS = Option(
    "--trials",
    "Four-way trials: their JSON, or a folder of folders that are named for words.",
    metavar="PATH",
    repeats=True,
    read=_read,
    qualifiers=[_ENCODER, _WORDS, _SHRINK, _MEDIA],
    restore=lambda stored: list(map(_restored, stored.values())),
)
SHOW_FRAMES = Option(
    "--show-frames",
    "Put pictures of each word's nearest frames in this report. It is not remembered.",
    bool,
    read=lambda _, media: list(map(str, _folders(media))),
    qualifiers=[_MEDIA],
    stored_as="frames_from",
    is_remembered=False,
)


@dataclass(eq=False)
class Scorable:
    """Trials whose words and images are all at hand, and how many others each word or image cost."""

    name: str
    trials: Sequence[Trial]
    features_of: Callable[[Run, Sequence[str]], Features]
    pictures_of: Callable[[Sequence[str]], Sequence[Any]]
    unknown_words: Mapping[str, int] = field(default_factory=dict)
    missing_images: Mapping[str, int] = field(default_factory=dict)
    # By these, copies of one picture count as one image in an interval.
    checksums: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.words, self.images, self.places = indexed(self.trials)


def spelled_trials(given: TrialSet, run: Run) -> list[Trial]:
    """Return the trials with their words as the run's corpus spells them."""
    unsure = {word: own for word, own in given.written.items() if word != own or word not in run.vocabulary}
    spelled = {word: word_in(tokenizer_for(run.tokenizer), written) for word, written in unsure.items()}
    trials = []
    for each in given.trials:
        word, *foil_words = (spelled.get(word, word) for word in (each.word, *each.foil_words))
        trials.append(each._replace(word=word, foil_words=tuple(foil_words)))
    return trials


def was_compared(given: TrialSet, run: Run, cache: ScoreCache) -> bool:
    """Compare a user's vectors with this run's frames, once. False if their file had gone by then."""
    described, width = run.results["corpus"]["features"], run.config.model.feature_width
    key = digest("compared", given.encoder[1:], described["fingerprint"])
    if "sha256" in described["encoder"] or cache.has(None, [key]):
        return True
    if given.has_own_vectors and not Path(given.encoder[0]).is_file():
        return False
    trial_images.compare_vectors(given, described["encoder"], width, run.corpus, stored_sketch(run))
    cache.store(None, key, np.ones(1))
    return True


def given_trials(given: TrialSet, run: Run, heard: Container[str], cache: ScoreCache) -> Scorable:
    rows = {name: row for row, name in enumerate(given.images)}

    def features_of(other: Run, images: Sequence[str]) -> Features:
        features = {each.results["corpus"]["features"]["fingerprint"] for each in (run, other)}
        if not was_compared(given, other, cache) and len(features) > 1:
            raise InputError(f"{given.encoder[0]} is missing. Give --trials and --trial-encoder again.")
        return _encoded(given, other, cache)[[rows[name] for name in images]]

    def pictures_of(images: Sequence[str]) -> list[Any]:
        return [trial_images.trial_picture(given, name) for name in images]

    is_whole = np.isfinite(features_of(run, given.images)).all(axis=1)
    usable = {name for name, row in rows.items() if is_whole[row]}
    kept, unknown, missing = scorable(spelled_trials(given, run), heard, usable)
    checksums = {name: checksum for name, (_, checksum) in given.files.items()}
    return Scorable(given.name, kept, features_of, pictures_of, unknown, missing, checksums)


def _encoded(given: TrialSet, run: Run, cache: ScoreCache) -> Features:
    encoder = run.results["corpus"]["features"]["encoder"]
    checksums = [given.files.get(name, ("", ""))[1] for name in given.images]
    key = digest(encoder.get("sha256") or [given.encoder[1:], given.images], checksums, given.shrink)
    if (features := cache.load(None, key)) is not None:
        return features
    if (features := _LAST_ENCODED.get(key)) is None:
        features = trial_images.trial_features(given, encoder, run.config.model.feature_width)
    # An image that has gone since it was given may come back.
    if all(Path(file).is_file() for file, _ in given.files.values()):
        cache.store(None, key, features)
        _LAST_ENCODED[key] = features
        for old in list(_LAST_ENCODED)[:-_MOST_REMEMBERED]:
            del _LAST_ENCODED[old]
    return features


def held_out_trials(run: Run, heard: Container[str], media: Sequence[str]) -> Scorable:
    """A test utterance's first frame is taken to show its nouns or, without tags, its content words."""
    utterances, seen = run.corpus.split("test"), run.images("test")
    assert seen is not None
    has_frame = (seen != run.ensemble().default_image).any(axis=1)
    rows: dict[str, int] = {}
    said_of, is_named, untagged = defaultdict(set), set(), set[str]()
    has_tags, in_english = is_tagged(utterances), is_english(run.vocabulary.words)
    for row in np.flatnonzero(has_frame).tolist():
        rows.setdefault(name := _frame_name(utterances[row], row), row)
        tokens, tags = utterances[row].tokens, utterances[row].tags
        if has_tags and tags:
            is_named |= {word for word, tag in zip(tokens, tags, strict=True) if tag == "noun"}
        elif in_english or not has_tags:
            untagged.update(tokens)
        for word in tokens:
            said_of[word].add(name)
    is_named |= _content_words(untagged, run.vocabulary.words) if untagged else set()
    words = sorted(word for word in is_named if word in heard and len(said_of[word]) >= _FEWEST_IMAGES)
    words = sorted(words, key=lambda word: -len(said_of[word]))[:_MOST_WORDS]
    trials = make_trials({word: sorted(said_of[word]) for word in words}, most_targets=_MOST_TARGETS)

    def features_of(other: Run, images: Sequence[str]) -> Features:
        if other.results["corpus"]["fingerprint"] != run.results["corpus"]["fingerprint"]:
            raise InputError(f"{other.path} has another corpus, and so other held-out frames.")
        return np.asarray(other.images("test"))[[rows[name] for name in images]]

    return Scorable(HELD_OUT, trials, features_of, partial(_first_frames, run, rows, media))


def _frame_name(utterance: Utterance, row: int) -> str:
    if utterance.images:
        return utterance.images[0]
    session = "/".join(filter(None, (utterance.child, utterance.session)))
    return session + (f", test utterance {row + 1}" if utterance.start is None else f"@{utterance.start:.2f}")


def _content_words(words: set[str], by_frequency: Sequence[str]) -> set[str]:
    """Outside English, the commonest twentieth of the vocabulary is taken for its function words."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    common = 0 if is_english(by_frequency) else len(SPECIAL_WORDS) + len(by_frequency) // 20
    # To Python, the vowel signs of Hindi or Thai are not letters.
    spelt = {word for word in words if word.isalpha() or (word[0].isalpha() and not word.isascii())}
    return spelt.difference(ENGLISH_STOP_WORDS, by_frequency[:common])


def _first_frames(run: Run, rows: Mapping[str, int], media: Sequence[str], names: Sequence[str]) -> list[Any]:
    """These frames as Pillow's images, or None if gone. `rows` has each one's test utterance."""
    from PIL import Image

    from data_pipelines.vision.clips import plan_clips
    from data_pipelines.vision.demo import demo_features, demo_first_frames
    from data_pipelines.vision.frames import read_frames

    corpus, described = run.corpus, run.results["corpus"]["features"]
    encoder = described["encoder"]
    in_test = [number for number, each in enumerate(corpus.utterances) if each.split == "test"]
    numbers = [in_test[rows[name]] for name in names]
    if encoder.get("synthetic") and demo_features(corpus).fingerprint == described["fingerprint"]:
        return list(map(Image.fromarray, demo_first_frames(corpus)[numbers]))
    plan = plan_clips(corpus, list(map(Path, media)))
    clips = {number: clip._replace(times=clip.times[:1]) for clip, own in plan.items() for number in own}
    frames = (read_frames(clips[number], encoder.get("rotate", 0))[0] for number in numbers)
    return [own[0].image if own else None for own in frames]
