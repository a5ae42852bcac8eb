"""The two runs that a captioning run is read against."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from experiments.analysis.comparison import CONTROLS, SHUFFLED, TEXT_ONLY
from jaxchild.settings import CaptioningSettings

if TYPE_CHECKING:
    from jaxchild.runs.experiment import Experiment


def control_experiments(folder: Path, experiment: "Experiment") -> dict[Path, "Experiment"]:
    """The same recipe and utterances, without frames and with other utterances' frames."""
    from jaxchild.runs.experiment import Experiment

    config, model = experiment.config, experiment.config.model
    if not isinstance(model, CaptioningSettings) or model.frames != "aligned" or not experiment.images:
        return {}
    models = {TEXT_ONLY: model.text_only(), SHUFFLED: replace(model, frames="shuffled")}
    return {
        folder / CONTROLS / name: Experiment(
            replace(config, name=name, model=own), experiment.corpus, experiment.images.features
        )
        for name, own in models.items()
    }
