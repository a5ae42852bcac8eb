"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from experiments.evaluating import PARTS
from jaxchild.errors import InputError
from jaxchild.evaluation import pair_files

ConfigName = Annotated[
    str,
    typer.Option(
        "--config",
        metavar="NAME",
        help="A preset (lstm, cbow, transformer, kneser_ney...; a wrong name lists all), a TOML file, "
        "or a run to repeat.",
    ),
]
Plugins = Annotated[
    list[Path] | None,
    typer.Option(
        "--plugin", metavar="FILE.py", help="Run this file, which registers your model. Repeatable."
    ),
]
Data = Annotated[
    str | None,
    typer.Option(
        "--data",
        metavar="PATH",
        help="A prepared corpus, transcripts, or a public data set's name. [default: synthetic data]",
    ),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Change a setting, such as train.max_epochs=5. Repeatable."
    ),
]
Device = Annotated[
    str, typer.Option("--device", help="auto, cpu, gpu or tpu. One that is absent is an error.")
]
Layout = Annotated[
    str, typer.Option("--layout", help="auto, packed (fastest on CPUs) or padded (made for accelerators).")
]
Feed = Annotated[
    str, typer.Option("--feed", help="For image features: auto, tf.data, or device to hold them all there.")
]
SeedsAtOnce = Annotated[
    int | None, typer.Option("--seeds-at-once", help="Seeds per wave. [default: what fits]")
]
Pairs = Annotated[
    list[str] | None,
    typer.Option(
        "--pairs", metavar="PATH", help="Minimal pairs: a file, a folder, zorro or blimp. Repeatable."
    ),
]
First = Annotated[
    pair_files.First | None,
    typer.Option("--first", help="Which sentence of a pair comes first, in --pairs that do not say."),
]
Suites = Annotated[
    list[Path] | None,
    typer.Option(
        "--suite",
        metavar="FILE",
        help="Sentences in conditions and regions: a table, or SyntaxGym's JSON. Repeatable.",
    ),
]
Categories = Annotated[
    Path | None,
    typer.Option("--categories", metavar="FILE", help="A Wordbank export, or a table of word and category."),
]
Animacy = Annotated[
    Path | None, typer.Option("--animacy", metavar="FILE", help="Norms with Word and AnimPhysical.")
]
Wordbank = Annotated[
    Path | None,
    typer.Option("--wordbank", metavar="FILE", help="A Wordbank export, for children's ages of acquisition."),
]
Skip = Annotated[
    list[str] | None,
    typer.Option("--skip", metavar="PART", help=f"Leave out {', '.join(PARTS)}. Repeatable."),
]
SixWay = Annotated[
    list[Path] | None,
    typer.Option("--six-way", metavar="FILE", help="A table of Yedetore et al.'s six-way items. Repeatable."),
]
Trials = Annotated[
    list[Path] | None,
    typer.Option(
        "--trials",
        metavar="PATH",
        help="Four-way trials: their JSON, or folders named for words. Repeatable.",
    ),
]
TrialEncoder = Annotated[
    str | None,
    typer.Option(
        "--trial-encoder", metavar="FILE", help="The run's image weights, or your own trial vectors as .npz."
    ),
]
TrialWords = Annotated[
    list[str] | None,
    typer.Option("--trial-word", metavar="CATEGORY=WORD", help="Ask for cat as kitty, say. Repeatable."),
]
ShrinkTrials = Annotated[
    bool, typer.Option("--shrink-trials", help="Show trial images at half size on white, as Vong et al. did.")
]
Media = Annotated[
    list[Path] | None,
    typer.Option("--media", metavar="PATH", help="Where the frames or the trials' images lie. Repeatable."),
]


def trial_words(assignments: list[str] | None) -> dict[str, str]:
    pairs = {text: [part.strip() for part in text.split("=")] for text in assignments or ()}
    for text in (text for text, parts in pairs.items() if len(parts) != 2 or not all(parts)):
        raise InputError(f"--trial-word takes CATEGORY=WORD, such as cat=kitty, not '{text}'.")
    return {parts[0]: parts[1] for parts in pairs.values()}
