"""The `features` command."""

import sys
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from data_pipelines.options import Options
from data_pipelines.vision.clips import plan_clips
from data_pipelines.vision.store import check_store_destination
from data_pipelines.vision.tally import Tally, features_text
from jaxchild.commands import run_command
from jaxchild.data.corpus import Corpus, is_corpus, load_corpus
from jaxchild.data.features import FOLDER, UNTRAINED, load_features
from jaxchild.errors import InputError
from jaxchild.files import run_lock

_AUTHORS_WEIGHTS = "eminorhan/dino_sfp_resnext50"
_USUAL_VIEWS, _MOST_VIEWS = 2, 64
_CONTACT_SHEET = "contact-sheet.html"


def features(
    corpus: Annotated[Path, Argument(metavar="CORPUS", help="A folder that `prepare` made.")],
    weights: Annotated[
        str | None, Option(metavar="FILE_OR_HUB_NAME", help=f"The encoder. Default: {_AUTHORS_WEIGHTS}.")
    ] = None,
    views: Annotated[
        int | None,
        Option(
            metavar="K", min=0, max=_MOST_VIEWS, help=f"Augmented views a frame. Default: {_USUAL_VIEWS}."
        ),
    ] = None,
    media: Annotated[
        list[Path] | None,
        Option(metavar="PATH", help="Videos or images. May be repeated. Default: beside the transcripts."),
    ] = None,
    rotate: Annotated[int, Option(help="Degrees clockwise, after the file's own flag. SAYCam: 180.")] = 0,
    seed: Annotated[int, Option(help="The seed of the augmentations.")] = 0,
    preview: Annotated[bool, Option("--preview", help="Write the contact sheet, and stop.")] = False,
    arrays: Annotated[
        Path | None, Option(metavar="FILE", help="Your own features, in place of an encoder: .npz or .npy.")
    ] = None,
    ids: Annotated[Path | None, Option(metavar="FILE", help="The id of each row of --arrays.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the corpus's features.")] = False,
    max_lost: Annotated[
        float,
        Option(metavar="PERCENT", min=0, max=100, help="Stop if more of the utterances lose their frames."),
    ] = Options.max_lost,
    untrained: Annotated[
        bool, Option("--untrained", help="Add a control: the same frames, through that network untrained.")
    ] = False,
) -> None:
    """Encode what was in view during each utterance, for the models that see."""
    if not is_corpus(corpus):
        raise InputError(f"{corpus} is not a prepared corpus. First run: jaxchild prepare INPUT --out CORPUS")
    if rotate % 90:
        raise InputError(f"--rotate takes 0, 90, 180 or 270, not {rotate}.")
    if arrays and (weights or views is not None or media or rotate or seed or preview):
        raise InputError("--arrays are already encoded, so only --ids and --overwrite go with them.")
    if ids and not arrays:
        raise InputError("--ids names the rows of --arrays. Give both.")
    if untrained and (weights or arrays or views is not None or rotate or seed):
        raise InputError(
            "--untrained repeats the settings of the corpus's features. Give only --media with it."
        )
    prepared, home = load_corpus(corpus), corpus / (UNTRAINED * untrained)
    if untrained:
        trained = load_features(corpus, prepared).encoder
        if "architecture" not in trained:
            raise InputError(
                f"The features of {corpus} are your own arrays, so their network is not known here."
            )
        views, rotate, seed = trained["views"], trained["rotate"], trained["seed"]
    with ExitStack() as stack:
        try:
            stack.enter_context(run_lock(corpus))
        except InputError:
            raise InputError(f"Another process is making the features of {corpus}. Wait for it.") from None
        if not preview:
            check_store_destination(home, overwrite=overwrite)
        if arrays:
            from data_pipelines.vision.own_arrays import join_arrays

            tally = join_arrays(corpus, prepared, arrays, ids, overwrite=overwrite, max_lost=max_lost)
        else:
            from data_pipelines.vision.contact_sheet import write_contact_sheet

            plan = plan_clips(prepared, _places(prepared, media))
            write_contact_sheet(corpus / _CONTACT_SHEET, prepared, plan, rotate % 360)
            print(f"Check the timing and orientation in {corpus / _CONTACT_SHEET}", file=sys.stderr)
            unfound = Tally()
            for clip in (clip for clip in plan if not clip.frames):
                unfound.add(clip.problems, 0, len(plan[clip]))
            if not preview:
                unfound.check(prepared, max_lost)
            if count := unfound.lost_all.total():
                message = f"{count:,} of {len(prepared.utterances):,} utterances have no frame."
                warnings.warn(f"{message} {next(iter(unfound.messages))}", stacklevel=1)
            if preview:
                return
            from data_pipelines.vision.extraction import Viewing, extract
            from data_pipelines.vision.weights import load_encoder, untrained_encoder

            viewing = Viewing(_USUAL_VIEWS if views is None else views, rotate % 360, seed)
            network, encoder = (
                untrained_encoder(trained["architecture"])
                if untrained
                else load_encoder(weights or _AUTHORS_WEIGHTS)
            )
            tally = extract(
                home, prepared, plan, network, encoder, viewing, overwrite=overwrite, max_lost=max_lost
            )
    made = load_features(corpus, prepared, untrained=untrained)
    print(f"{features_text(prepared, made, tally)}\n\nSaved in {home / FOLDER}")


def _places(corpus: Corpus, media: list[Path] | None) -> list[Path]:
    for path in media or ():
        if not path.exists():
            raise InputError(f"--media {path} does not exist. Give a folder of videos or images.")
    return media or [Path(folder) for folder in corpus.provenance.get("folders", ())]


if __name__ == "__main__":
    run_command(features)
