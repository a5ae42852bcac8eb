"""Everything that the commands do, as Python functions. `jaxchild.train` is the `run` command's training."""

from data_pipelines.build import prepare
from data_pipelines.vision import features
from data_pipelines.vision.tfds import package
from experiments.attribution.conduct import attribute
from experiments.evaluate import evaluate
from experiments.export import export
from experiments.own_pairs import pairs
from experiments.study.conduct import study
from experiments.study.variants import edit

__all__ = ["attribute", "edit", "evaluate", "export", "features", "package", "pairs", "prepare", "study"]
