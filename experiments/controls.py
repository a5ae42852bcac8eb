"""The two runs that a captioning run is read against."""

from pathlib import Path
from typing import TYPE_CHECKING

from experiments.analysis.comparison import CONTROLS

if TYPE_CHECKING:
    from jaxchild.runs.experiment import Experiment


def control_experiments(folder: Path, experiment: "Experiment") -> dict[Path, "Experiment"]:
    """The same recipe and utterances, without frames and with other utterances' frames."""
    from jaxchild.runs.experiment import Experiment

    features = experiment.images and experiment.images.features
    return {
        folder / CONTROLS / name: Experiment(config, experiment.corpus, features)
        for name, config in experiment.config.controls().items()
    }
