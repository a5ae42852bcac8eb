"""From videos and images, or a user's own arrays, to a corpus's feature store."""

import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from data_pipelines.records import Options, PathName, check_max_lost, listed
from data_pipelines.vision.clips import Plan, plan_clips
from data_pipelines.vision.own_arrays import join_arrays
from data_pipelines.vision.store import Job, Tally, check_store_destination, corpus_folder, features_text
from jaxchild.data.corpus import Corpus, load_corpus
from jaxchild.data.features import FOLDER, UNTRAINED, Features, load_features
from jaxchild.errors import InputError
from jaxchild.files import run_lock

_AUTHORS_WEIGHTS = "eminorhan/dino_sfp_resnext50"
_USUAL_VIEWS, _MOST_VIEWS = 2, 64


def features(
    corpus: PathName,
    weights: PathName | None = None,
    *,
    views: int | None = None,
    media: PathName | Sequence[PathName] | None = None,
    rotate: int = 0,
    seed: int = 0,
    preview: bool = False,
    arrays: PathName | None = None,
    ids: PathName | None = None,
    overwrite: bool = False,
    max_lost: float = Options.max_lost,
    untrained: bool = False,
    quiet: bool = True,
) -> Features | None:
    """Encode what was in view during each utterance, for the models that see.

    This is `jaxchild features`. The features, and a contact sheet for checking the frames by eye, are saved
    in the corpus's folder. It returns the features, whose vectors stay on disk, or None with `preview`. If it
    is interrupted, the same call resumes.

    Args:
        corpus: A folder that `prepare` made.
        weights: The encoder: a file, or a Hugging Face name. Default: eminorhan/dino_sfp_resnext50.
        views: The number of augmented views of each frame, from 0 to 64. Default: 2.
        media: One or more folders or files of videos or images. Default: beside the transcripts.
        rotate: Degrees clockwise, after any rotation that the file states. SAYCam needs 180.
        seed: The seed of the augmentations.
        preview: Write the contact sheet, and stop.
        arrays: Your own features, in place of an encoder: .npz or .npy.
        ids: A text file with the id of each row of the arrays.
        overwrite: Replace the corpus's features.
        max_lost: Stop if more than this percentage of the utterances lose their frames.
        untrained: Add a control: the same frames, through the same network untrained.
        quiet: Print nothing. If false, show the progress and a summary.

    Example:
        >>> features("corpora/album", media="photos", views=0).vectors.shape[1:]
        (1, 2048)
    """
    folder, places = corpus_folder(corpus), [Path(place).expanduser() for place in listed(media)]
    check_max_lost(max_lost)
    if views is not None and not 0 <= views <= _MOST_VIEWS:
        raise InputError(f"--views must be from 0 to {_MOST_VIEWS}, not {views}.")
    if rotate % 90:
        raise InputError(f"--rotate takes 0, 90, 180 or 270, not {rotate}.")
    if arrays and (weights or views is not None or places or rotate or seed or preview):
        raise InputError("--arrays are already encoded, so only --ids and --overwrite go with them.")
    if ids and not arrays:
        raise InputError("--ids names the rows of --arrays. Give both.")
    if untrained and (weights or arrays or views is not None or rotate or seed):
        raise InputError("--untrained repeats the settings of the corpus's features. Add only --media to it.")
    if absent := [path for path in places if not path.exists()]:
        raise InputError(f"--media {absent[0]} does not exist. Give a folder of videos or images.")
    prepared, home = load_corpus(folder), folder / UNTRAINED if untrained else folder
    job = Job(home, prepared, overwrite, max_lost)
    if untrained:
        trained = load_features(folder, prepared).encoder
        if "architecture" not in trained:
            raise InputError(f"The features of {folder} are your own arrays, so their network is not known.")
        views, rotate, seed = trained["views"], trained["rotate"], trained["seed"]
    with ExitStack() as stack:
        try:
            stack.enter_context(run_lock(folder))
        except InputError:
            raise InputError(f"Another process is making the features of {folder}. Wait for it.") from None
        if not preview:
            check_store_destination(home, overwrite=overwrite)
        if arrays:
            tally = join_arrays(job, Path(arrays).expanduser(), Path(ids).expanduser() if ids else None)
        else:
            from data_pipelines.vision.frames import write_contact_sheet

            plan, sheet = plan_clips(prepared, places), folder / "contact-sheet.html"
            write_contact_sheet(sheet, prepared, plan, rotate % 360)
            if not quiet:
                print(f"Check the timing and orientation in {sheet}", file=sys.stderr)
            _report_missing_files(prepared, plan, 100 if preview else max_lost)
            if preview:
                return None
            # These import JAX, which --help, --arrays and --preview do without.
            from data_pipelines.vision.extraction import Viewing, extract
            from data_pipelines.vision.weights import load_encoder, untrained_encoder

            viewing = Viewing(_USUAL_VIEWS if views is None else views, rotate % 360, seed)
            if untrained:
                encoder = untrained_encoder(trained["architecture"])
            else:
                encoder = load_encoder(os.fspath(weights or _AUTHORS_WEIGHTS))
            tally = extract(job, plan, encoder, viewing, quiet=quiet)
    made = load_features(folder, prepared, untrained=untrained)
    if not quiet:
        print(f"{features_text(prepared, made, tally)}\n\nSaved in {home / FOLDER}")
    return made


def _report_missing_files(corpus: Corpus, plan: Plan, max_lost: float) -> None:
    """Warn of the utterances whose files were not found, or refuse them, before any time is spent."""
    missing = Tally()
    for clip, utterances in plan.items():
        if not clip.frames:
            missing.add(clip.problems, 0, len(utterances))
    missing.check(corpus, max_lost)
    if count := missing.lost_all.total():
        message = f"{count:,} of {len(corpus.utterances):,} utterances have no frame."
        warnings.warn(f"{message} {next(iter(missing.messages))}", stacklevel=3)
