"""One file for each analysis. Importing its class here adds it, at that place in the report."""

# ruff: noqa: F401, I001
from experiments.analysis_tools.contract import Analysis
from experiments.analyses.generated_corpus import GeneratedCorpus
from experiments.analyses.exact_match import ExactMatch
from experiments.analyses.withheld import WithheldQuestions
from experiments.analyses.tense import WithheldTense
from experiments.analyses.every_seed import EverySeed
from experiments.analyses.trials import Trials
from experiments.analyses.prediction import Prediction
from experiments.analyses.comparison import Comparison
from experiments.analyses.training import Training
from experiments.analyses.losses import Losses
from experiments.analyses.novelty import Novelty
from experiments.analyses.cloze import ClozeTest
from experiments.analyses.fillers import Fillers
from experiments.analyses.pairs import MinimalPairs
from experiments.analyses.regions import RegionSuites
from experiments.analyses.objection import Objection
from experiments.analyses.six_way import SixWayChoice
from experiments.analyses.embeddings import WordEmbeddings
from experiments.analyses.acquisition import Acquisition
from experiments.analyses.learning import LearningCurves

ANALYSES: tuple[type[Analysis], ...] = tuple(
    each for each in globals().values() if isinstance(each, type) and each is not Analysis
)
