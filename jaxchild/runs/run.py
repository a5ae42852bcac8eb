"""Open a run from Python."""

import os
import warnings
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, Int

from jaxchild.data.corpus import Corpus, load_corpus
from jaxchild.data.vocabulary import Vocabulary
from jaxchild.errors import InputError, unknown_name
from jaxchild.files import read_versioned_json
from jaxchild.locking import run_lock
from jaxchild.runs.results import FORMAT, read_curves, read_results, write_results
from jaxchild.runs.trained import TrainedModel
from jaxchild.runs.word_curves import WordCurves, read_probes
from jaxchild.training.plan import log_spaced_steps

if TYPE_CHECKING:
    from jaxchild.config import Config


class Run:
    """A run folder. It holds its own copy of the corpus, so it can be moved."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._header = read_versioned_json(self.path / "run.json", "run", FORMAT)
        self.vocabulary = Vocabulary(
            read_versioned_json(self.path / "vocabulary.json", "run", FORMAT)["words"]
        )

    def __repr__(self) -> str:
        return f"<Run of {self._header['config']['name']} in {self.path}>"

    @cached_property
    def config(self) -> "Config":
        # Imported here, with the models, so that results and curves open without JAX.
        from jaxchild.config import Config

        return Config.from_dict(self._header["config"])

    @cached_property
    def corpus(self) -> Corpus:
        return load_corpus(self.path / "corpus")

    @property
    def results(self) -> dict[str, Any]:
        return read_results(self.path)

    @property
    def seeds(self) -> list[int]:
        """The seeds that have a model: those that diverged are left out."""
        return [entry["seed"] for entry in self.results["seeds"] if entry["status"] != "diverged"]

    def curves(self) -> list[dict[str, Any]]:
        """One row per seed and epoch."""
        return read_curves(self.path)

    def model(self, seed: int | None = None) -> TrainedModel:
        """The seed's model at its best validation epoch. The default is the lowest usable seed."""
        statuses = {entry["seed"]: entry["status"] for entry in self.results["seeds"]}
        usable = self.seeds
        if seed is None and usable:
            seed = usable[0]
        if seed is None or seed not in usable:
            problem = "has no model yet" if seed is None else f"has no usable seed {seed}"
            reason = " (it diverged)" if seed in statuses else ""
            raise InputError(f"{self.path} {problem}{reason}. Usable seeds: {usable or 'none'}.")
        if statuses[seed] == "training":
            warnings.warn(
                f"Seed {seed} of {self.path} has not finished: using its best weights so far.", stacklevel=2
            )
        return TrainedModel(self._network(seed), self.vocabulary, self._stored_images("mean"))

    def ids(self, split: str) -> Int[np.ndarray, "utterance time"]:
        """A split, encoded as it was for training."""
        return self.config.encode(self.corpus, split, self.vocabulary)

    def images(self, split: str) -> Float[np.ndarray, "utterance feature"] | None:
        """What a captioning model sees with each utterance of `val` or `test`. Other runs have None."""
        if split not in ("val", "test"):
            raise unknown_name("held-out split", split, ("val", "test"))
        return self._stored_images(split)

    def word_curves(self, seed: int) -> WordCurves:
        """Each word's held-out surprisal at log-spaced steps."""
        if not (self.config.train and self.config.train.probes_per_decade):
            raise InputError(f"{self.path} has no word curves. Train with --set train.probes_per_decade=8.")
        trained = {entry["seed"]: entry["steps"] for entry in self.results["seeds"]}
        if seed not in self.seeds:
            raise InputError(f"{self.path} has no usable seed {seed}. Usable seeds: {self.seeds or 'none'}.")
        steps = log_spaced_steps(trained[seed], self.config.train.probes_per_decade)
        return read_probes(self.path, seed, np.array(sorted(steps)))

    def record_metrics(self, metrics: Mapping[int, Mapping[str, float | None]]) -> None:
        """Add to, or replace, these seeds' metrics in `results.json`."""
        with run_lock(self.path):
            results = self.results
            entries = {entry["seed"]: entry for entry in results["seeds"]}
            for seed, values in metrics.items():
                entries[seed]["metrics"].update(values)
            write_results(self.path, results["config"], results["corpus"], results["seeds"])

    def _stored_images(self, name: str) -> np.ndarray | None:
        if not self.config.architecture.needs_images:
            return None
        path = self.path / "images" / f"{name}.npy"
        try:
            return np.load(path, allow_pickle=False)
        except (OSError, ValueError, EOFError):
            raise InputError(
                f"{path} is missing or damaged. Delete it, and repeat the run's command."
            ) from None

    def _network(self, seed: int) -> Any:
        settings = self.config.model
        if settings.architecture.is_baseline:
            return settings.architecture(settings, len(self.vocabulary), self.ids("train"))
        import jax

        from jaxchild.models.weights import abstract_network
        from jaxchild.runs.checkpoints import Checkpoints

        return jax.device_put(
            Checkpoints(self.path).best(seed, abstract_network(settings, len(self.vocabulary)))
        )


def load_run(path: str | os.PathLike[str]) -> Run:
    """Open the run in the folder `path`."""
    return Run(path)
