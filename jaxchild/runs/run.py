"""Open a run from Python."""

import math
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxchild.config import Config, load_config
from jaxchild.data.corpus import SPLITS, Corpus, load_corpus
from jaxchild.data.encoding import stacked
from jaxchild.data.vocabulary import PAD, SOS, UNK
from jaxchild.errors import DamagedFile, InputError, unknown_name
from jaxchild.evaluation import perplexity
from jaxchild.files import json_checksum, read_array, run_lock
from jaxchild.models.contract import CausalModel, LanguageModel, Model, SeesImages, Transducer
from jaxchild.runs import results as measured
from jaxchild.runs.checkpoints import Checkpoints
from jaxchild.runs.folder import check_code, read_header, read_vocabulary
from jaxchild.runs.trained import TrainedModel
from jaxchild.scoring.averaged import Averaged
from jaxchild.scoring.cache import ScoreCache
from jaxchild.scoring.loading import OneModel, SeedNetworks
from jaxchild.scoring.our_models import OurModels
from jaxchild.scoring.unknown_words import spelling_losses
from jaxchild.training.plan import log_spaced_steps

_PAPERS_BASELINES = ("bigram", "unigram")
HELD_OUT = SPLITS[1:]


class Run:
    """A run folder. It holds its own copy of the corpus, so it can be moved.

    Attributes:
        path: the folder.
        vocabulary: the words, subwords or characters that its models know.

    Example:
        >>> run = jaxchild.load_run("runs/sarah")
        >>> run.results["summary"]["val_perplexity"]
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._header = read_header(self.path)
        self._checkpoints = Checkpoints(self.path)
        self.vocabulary = read_vocabulary(self.path)
        if code := self._header.get("code"):
            check_code(self.path, code, self.config, self.vocabulary)

    def __repr__(self) -> str:
        return f"<Run of {self._header['config']['name']} in {self.path}>"

    @cached_property
    def config(self) -> Config:
        """The settings, as `.model`, `.train` and `.data`."""
        # Made on first use, as the models need JAX, and results and curves do not.
        try:
            return Config.from_dict(self._header["config"])
        except InputError as error:
            file = self._header.get("code", {}).get("file")
            origin = f" It was defined in {file}." if file else ""
            raise InputError(f"{self.path}: {error}{origin}") from None

    @property
    def label(self) -> str:
        """What tables call the run's model: its preset's name, or for an n-gram such words as "bigram"."""
        # An n-gram's order can be set, so its preset's name may not be true of it.
        return self.config.name if self.config.train else self.config.label

    def is_a(self, kind: type[Model]) -> bool:
        """Whether its model is of this kind. A causal network that learned a task is a `Transducer`."""
        return self.config.architecture.is_a(kind, self._is_on_task)

    @property
    def has_corpus(self) -> bool:
        """False for a run that was shared without its transcripts."""
        return (self.path / "corpus").exists()

    @cached_property
    def corpus(self) -> Corpus:
        """The run's copy of its corpus."""
        if not self.has_corpus:
            raise InputError(f"{self.path} was shared without its corpus/, which this needs. Ask for it.")
        corpus = load_corpus(self.path / "corpus")
        if corpus.fingerprint != self._header["corpus"]["fingerprint"]:
            raise InputError(f"{self.path / 'corpus'} is not the corpus that the run learned. Restore it.")
        return corpus

    @property
    def tokenizer(self) -> Mapping[str, Any]:
        """How the corpus was tokenised, for `data_pipelines.tokenizer_for`."""
        return self._header.get("tokenizer") or self.corpus.tokenizer

    @property
    def provenance(self) -> dict[str, Any]:
        """The `command`, any `settings_file` and any `parent` that started the run, and its `trainings`."""
        parent = {"parent": self._header["parent"]["path"]} if "parent" in self._header else {}
        return {**self._header.get("origin", {}), **parent, "trainings": read_header(self.path)["trainings"]}

    @property
    def heard_words(self) -> list[str]:
        """The words of the vocabulary that it or its parent trained on. Without the corpus, all of them."""
        words = np.array(self.vocabulary.whole_words.words, object)
        heard = set(words[np.unique(self.word_ids("train"))] if self.has_corpus else words)
        heard.update(self._header.get("parent", {}).get("heard", ()))
        return [word for word in words if word in heard and word in self.vocabulary]

    @property
    def results(self) -> dict[str, Any]:
        """`results.json`: each seed's status and metrics, and their summary."""
        return self._mending(lambda: measured.read_results(self.path))

    @property
    def seeds(self) -> list[int]:
        """The seeds that have a model: those that diverged are left out."""
        return [entry["seed"] for entry in self.results["seeds"] if entry["status"] != "diverged"]

    @property
    def faults(self) -> dict[int, str]:
        """What went wrong in training, for each seed where something did."""
        return measured.faults_in(self.results)

    def curves(self) -> list[dict[str, Any]]:
        """Return one row for each seed and epoch, with its losses, perplexity and learning rate."""
        return self._mending(lambda: measured.read_curves(self.path, self.results))

    def model(self, seed: int | None = None, step: int | None = None) -> TrainedModel:
        """Load a trained model.

        Args:
            seed: by default, the lowest that is usable.
            step: one of `steps(seed)`. By default, the weights are those that `train.keep` chose.

        Example:
            >>> run.model(seed=0).score(["where is the ball ?"])
        """
        entry = self._entry(seed, step)
        if entry["status"] == "training" and step is None:
            which = f"Seed {entry['seed']} of {self.path}"
            warnings.warn(f"{which} has not finished: using the weights kept so far.", stacklevel=2)
        # The first release kept the tokenizer only in the corpus, which a shared run may lack.
        tokenizer = self.tokenizer if "tokenizer" in self._header or self.has_corpus else None
        network = self._network(entry["seed"], step)
        return TrainedModel(network, self.vocabulary, self._stored_images("mean"), tokenizer)

    def ensemble(
        self,
        seeds: Sequence[int] | None = None,
        step: int | None = None,
        *,
        name: str | None = None,
        cache: Path | None = None,
    ) -> OurModels:
        """Return the run's seeds, to be scored together. No weights are loaded until they are needed.

        Args:
            seeds: by default, all that are usable.
            step: one of `steps(seed)`. By default, the weights are those that `train.keep` chose.
            name: what tables call it. By default, `label`.
            cache: a folder in which to keep each seed's scores for next time.

        Example:
            >>> run.ensemble().sentence_losses(["Where is the ball?"]).shape
            (3, 1)
        """
        chosen = tuple(self.seeds if seeds is None else dict.fromkeys(map(int, seeds)))
        if not chosen:
            raise InputError(f"{self.path} has no usable seed. If all diverged, lower train.learning_rate.")
        if seeds is not None or step is not None:
            for seed in chosen:
                self._entry(seed, step)
        if not self.config.train:
            return self._counted(self.config.model, name or self.label, cache)
        faults = {} if step else self.faults
        models = self._networks(partial(self._network, step=step), cache)
        own = self._scoring(OurModels(name or self.label, chosen, models, self.vocabulary, step=step), cache)
        own.default_image, own.on_task = self._stored_images("mean"), self._is_on_task
        own.faults = {seed: fault for seed, fault in faults.items() if seeds is None or seed in chosen}
        return own

    def untrained(self, seeds: Sequence[int] | None = None, *, cache: Path | None = None) -> OurModels:
        """Return the run's seeds at their initial weights, as a control. The arguments are `ensemble`'s.

        Example:
            >>> run.untrained().sentence_losses(["Where is the ball?"]).shape
            (3, 1)
        """
        trained = self.ensemble(seeds, name=f"untrained {self.label}", cache=cache)
        if not trained.seeds:
            raise InputError(f"{self.path} holds an n-gram, which is never untrained. Use a network's run.")
        models = self._networks(self._initial_network, cache)
        return self._scoring(replace(trained, models=models, faults={}), cache, "untrained")

    def averaged(self, seeds: Sequence[int] | None = None, *, cache: Path | None = None) -> OurModels:
        """Return one model whose probability for each token is the mean of the seeds' probabilities.

        It gives only losses, in one row. It usually beats every seed, so never report it as a single
        model's score. The arguments are `ensemble`'s.

        Example:
            >>> run.averaged().sentence_losses(["Where is the ball?"]).shape
            (1, 1)
        """
        members = self.ensemble(seeds, cache=cache)
        weights = list(map(self.fingerprint, members.seeds))
        return self._scoring(Averaged.of(members), cache, "averaged", weights)

    def baselines(self, cache: Path | None = None) -> list[OurModels]:
        """Return the Kneser-Ney trigram, the bigram and the unigram of the run's training split.

        They count the run's own units, so the first has a longer order if words take several units each.
        If the run is itself one of those, that one is left out. `cache` is as for `ensemble`.

        Example:
            >>> run.baselines()[0].sentence_losses(["Where is the ball?"])
        """
        configs = [ngram_to_beat(self._header["corpus"]), *map(load_config, _PAPERS_BASELINES)]
        others = [config for config in configs if config.model != self.config.model]
        return [self._counted(config.model, f"{config.label} baseline", cache) for config in others]

    def steps(self, seed: int) -> list[int]:
        """Return the log-spaced steps after which the seed's weights were kept."""
        per_decade = self.config.train.weights_per_decade if self.config.train else 0
        return sorted(log_spaced_steps(self._entry(seed)["steps"], per_decade))

    def fingerprint(self, seed: int, step: int | None = None) -> str:
        """Verify the weights that `model` would load, and return a string that changes whenever they do."""
        if "train" not in self._header["config"]:
            return json_checksum([self._header["config"], self._header["corpus"], self.vocabulary.words])
        return self._checkpoints.fingerprint(seed, step)

    def ids(self, split: str) -> Int[np.ndarray, "utterance time"]:
        """Return `train`, `val` or `test`, encoded as it was for training."""
        return self.config.encode(self.corpus, split, self.vocabulary)

    def word_ids(self, split: str) -> Int[np.ndarray, "utterance column"]:
        """Return a split with one id for each word, from `vocabulary.whole_words`, whatever the units."""
        return self.config.encode(self.corpus, split, self.vocabulary.whole_words)

    def spelling_losses(self, split: str, other: Corpus | None = None) -> Float[np.ndarray, " utterance"]:
        """Return the nats that bits per word charges each utterance for spelling its unknown words.

        The split is the run's own, or that of an `other` corpus.
        """
        training = self.config.sentences(self.corpus, "train")
        return spelling_losses(self.vocabulary, training, self.config.sentences(other or self.corpus, split))

    def images(self, split: str) -> Float[np.ndarray, "utterance feature"] | None:
        """Return what the model sees with each utterance of `val` or `test`, or None if it sees nothing."""
        if split not in ("val", "test"):
            raise unknown_name("held-out split", split, ("val", "test"))
        return self._stored_images(split)

    def word_curves(self, seed: int) -> measured.WordCurves:
        """Return each word's held-out surprisal at log-spaced steps, and at the seed's last."""
        if not (self.config.train and self.config.train.probes_per_decade):
            raise InputError(f"{self.path} has no word curves. Train with --set train.probes_per_decade=8.")
        entry = self._entry(seed)
        steps = log_spaced_steps(entry["steps"], self.config.train.probes_per_decade)
        if self._header.get("probes_last_step") and entry["status"] != "training":
            steps |= {entry["steps"]}
        return measured.read_word_curves(self.path, seed, sorted(steps))

    def record_metrics(self, metrics: Mapping[int, Mapping[str, float | None]]) -> None:
        """Add to, or replace, these seeds' metrics in `results.json`. NaN and infinity are stored as None.

        Example:
            >>> run.record_metrics({0: {"my_probe": 0.71}, 1: {"my_probe": 0.68}})
        """
        with run_lock(self.path):
            results = self.results
            entries = {entry["seed"]: entry for entry in results["seeds"]}
            for seed, values in metrics.items():
                if seed not in entries:
                    raise InputError(f"{self.path} has no seed {seed!r}. Its seeds: {list(entries)}.")
                entries[seed]["metrics"] |= {name: _metric(name, value) for name, value in values.items()}
            measured.write_results(self.path, results)

    @property
    def _is_on_task(self) -> bool:
        return "joins_targets" in self._header["corpus"]

    def _counted(self, settings: Any, name: str, cache: Path | None) -> OurModels:
        counts = OneModel(settings, partial(self._counts, settings))
        return self._scoring(OurModels(name, (), counts, self.vocabulary), cache)

    def _counts(self, settings: Any) -> Any:
        return settings.architecture(settings, len(self.vocabulary), self.ids("train"))

    def _scoring(self, ensemble: OurModels, cache: Path | None, *marks: Any) -> OurModels:
        """Return the ensemble with this run's tokenizer, and its scores kept in `cache` under any `marks`."""
        shared = [ensemble.models.settings, self.config.data, self._header["corpus"], self.vocabulary.words]

        def identity(seed: int | None) -> list[Any]:
            return [*shared, *marks, None if seed is None else self.fingerprint(seed, ensemble.step)]

        scores = None if cache is None else ScoreCache(Path(cache), identity)
        return replace(ensemble, tokenizer=lambda: self.tokenizer, cache=scores)

    def _entry(self, seed: int | None, step: int | None = None) -> dict[str, Any]:
        """Return the seed's entry in the results, or refuse a seed or step that has no weights."""
        entries = {entry["seed"]: entry for entry in self.results["seeds"]}
        usable = [number for number, entry in entries.items() if entry["status"] != "diverged"]
        if not usable or (seed is not None and seed not in usable):
            problem = "has no model yet" if seed is None else f"has no usable seed {seed}"
            reason = " (it diverged)" if seed in entries else ""
            raise InputError(f"{self.path} {problem}{reason}. Usable seeds: {usable or 'none'}.")
        seed = usable[0] if seed is None else seed
        if step is not None and step not in (kept := self.steps(seed)):
            choices = f"Choose from {kept}" if kept else "Train with --set train.weights_per_decade=4"
            raise InputError(f"Seed {seed} of {self.path} kept no weights at step {step}. {choices}.")
        return entries[seed]

    def _mending(self, read: Callable[[], Any]) -> Any:
        """Call `read`. If it finds damage, first make `results.json` and `curves.csv` again."""
        try:
            return read()
        except DamagedFile as error:
            fault = str(error)
        with run_lock(self.path):
            seeds = [self._checkpoints.progress(seed) for seed in self._checkpoints.seeds()]
            if "train" in self._header["config"] and not seeds:
                raise InputError(f"{self.path} has no whole results and no checkpoint. Repeat its command.")
            measured.write_progress(self.path, self._header, seeds)
        warnings.warn(f"{fault} It was made again from the checkpoints.", stacklevel=3)
        return read()

    def _stored_images(self, name: str) -> np.ndarray | None:
        if not self.is_a(SeesImages):
            return None
        return read_array(self.path / "images" / f"{name}.npy", "Repeat the run's command to make it again.")

    def _networks(self, load: Callable[[int], Any], cache: Path | None) -> SeedNetworks:
        hardware = partial(scoring_hardware, keep_compiled=cache is not None)
        return SeedNetworks(self.config.model, len(self.vocabulary), load, hardware)

    def _initial_network(self, seed: int) -> Any:
        from jaxchild.training.step import initial_snapshot

        return initial_snapshot(seed, self.config.model, len(self.vocabulary)).state.network

    def _network(self, seed: int, step: int | None = None) -> Any:
        settings, words = self.config.model, len(self.vocabulary)
        if not self.config.train:
            return self._counts(settings)
        import jax

        from jaxchild.models.network import abstract_network
        from jaxchild.models.stock.checks import check_trained

        network = jax.device_put(self._checkpoints.weights(seed, abstract_network(settings, words), step))
        # A run that was shared without its corpus has no sentences to check.
        if "code" in self._header and self.has_corpus:
            check_trained(network, self.vocabulary, lambda: stacked([self.ids("val"), self.ids("test")]))
        return network


def ngram_to_beat(corpus: Mapping[str, Any]) -> Config:
    """Kneser-Ney over about three words, for a run's `corpus`. A trigram of characters would be too easy."""
    return load_config("kneser_ney", {"model.order": 1 + round(2 * corpus.get("units_per_word", 1))})


def scoring_hardware(keep_compiled: bool = False) -> Any:
    """Return the `Hardware` to score on: this process's devices of the kind of `jax.default_device`."""
    import jax

    from jaxchild.training.hardware import Hardware, cache_compilations

    if keep_compiled:
        cache_compilations()
    chosen = jax.config.values["jax_default_device"] or "auto"
    hardware = Hardware.choose(getattr(chosen, "platform", chosen))
    devices = tuple(device for device in hardware.devices if device.process_index == jax.process_index())
    # Training makes its first device the default. Any other was picked out by the user.
    return replace(hardware, devices=(chosen,) if chosen in devices[1:] else devices)


def _metric(name: str, value: Any) -> Any:
    """A number from NumPy, JAX or PyTorch becomes Python's own."""
    plain = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(plain, int | float | str | None):
        raise InputError(f"The metric '{name}' must be one number or None, not {value!r:.60}.")
    return None if isinstance(plain, float) and not math.isfinite(plain) else plain


def load_run(path: str | os.PathLike[str]) -> Run:
    """Open the run in the folder `path`. A model of your own must be registered first.

    Example:
        >>> run = jaxchild.load_run("runs/sarah")
    """
    return Run(path)


def record_perplexities(run: Run, splits: Sequence[str] = HELD_OUT) -> bool:
    """Score the finished seeds that lack a perplexity or bits per word on `splits`. Say whether any did."""
    if not (run.is_a(LanguageModel) or run.is_a(Transducer)):
        return False
    # A task's test split mixes ordinary and withheld examples, so one perplexity would mean nothing.
    names = {split: f"{split}_perplexity" for split in splits if split == "val" or not run.is_a(Transducer)}
    bits = {split: f"{split}_bits_per_word" for split in splits if run.is_a(CausalModel)}
    seeds = [
        entry["seed"]
        for entry in run.results["seeds"]
        if entry["status"] not in ("training", "diverged")
        and {*names.values(), *bits.values()} - set(entry["metrics"])
    ]
    if not seeds:
        return False
    held_out = {split: (run.ids(split), run.word_ids(split), run.images(split)) for split in names}
    spelling = {split: run.spelling_losses(split).sum() for split in bits}
    metrics: dict[int, dict[str, float | None]] = {seed: {} for seed in seeds}
    for part in run.ensemble(seeds).parts():
        for split, (ids, word_ids, images) in held_out.items():
            counted = _answers(ids) if run.config.is_a(Transducer) else word_ids
            for seed, losses in zip(part.seeds or seeds, part.token_losses(ids, images), strict=True):
                by_word = run.vocabulary.by_word(losses, ids, counted.shape[1])
                metrics[seed][names[split]] = perplexity(by_word, counted)
                if bits:
                    nats = losses.sum(dtype=float) + spelling[split]
                    metrics[seed][bits[split]] = nats / math.log(2) / run.vocabulary.ends_word(ids).sum()
    run.record_metrics(metrics)
    return True


def _answers(ids: np.ndarray) -> np.ndarray:
    """Only the answer, which follows the second SOS, is predicted."""
    return np.where(((ids == SOS).cumsum(axis=1) > 1) & (ids != UNK), ids, PAD)
