"""From a config and a corpus to a finished run folder, resuming whatever is already there."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from jaxchild import run_folder
from jaxchild.corpus import SPLITS, Corpus
from jaxchild.errors import InputError
from jaxchild.evaluation import perplexity
from jaxchild.locking import run_lock
from jaxchild.results import describe_corpus, write_progress
from jaxchild.runs import load_run
from jaxchild.settings import Config
from jaxchild.training import hosts
from jaxchild.training.checkpoints import Checkpoints
from jaxchild.training.hardware import Hardware
from jaxchild.training.loop import Trainer, Watcher
from jaxchild.training.plateau import Plateau
from jaxchild.training.progress import Progress
from jaxchild.training.task import Task
from jaxchild.vocabulary import SPECIAL_WORDS, Vocabulary


class Experiment:
    """Making one checks the input, and writes nothing."""

    def __init__(self, config: Config, corpus: Corpus) -> None:
        for name in SPLITS:
            if not corpus.split(name):
                raise InputError(f"The corpus '{corpus.name}' has no {name} utterances. Add transcripts.")
        self.config = config
        self.corpus = corpus
        self.vocabulary = Vocabulary.from_sentences(corpus.sentences("train"), config.data.min_count)
        if len(self.vocabulary) == len(SPECIAL_WORDS):
            raise InputError(
                f"No word occurs {config.data.min_count} times in the training split of '{corpus.name}'. "
                "Add transcripts, or lower data.min_count."
            )
        self.task = None if config.train is None else Task.of(config, corpus, self.vocabulary)
        self._described = describe_corpus(corpus, self.vocabulary)

    def fit(
        self, folder: Path, seeds: Sequence[int], hardware: Hardware, watcher: Watcher, held: ExitStack
    ) -> None:
        """Train those of `seeds` that have not finished. The folder's lock is left on `held`."""
        plan = [self.config.to_dict(), self.corpus.fingerprint, list(seeds), hardware.layout]
        hosts.check_all_agree("config, corpus, layout or list of seeds", plan)
        stored = hosts.from_writer(lambda: self._open(folder, held))
        if self.task is not None:
            known = {entry["seed"]: Progress.from_dict(entry) for entry in stored}
            self._train(self.task, folder, seeds, known, hardware, watcher)

    def _open(self, folder: Path, held: ExitStack) -> list[dict[str, Any]]:
        run_folder.make_folder(folder)
        held.enter_context(run_lock(folder))
        run_folder.open_folder(folder, self.config, self.corpus, self.vocabulary)
        if self.task is None:
            write_progress(folder, self.config, self._described, [Progress(0, Plateau(0.0), "counted")])
            return []
        checkpoints = Checkpoints(folder)
        saved = [progress for seed in checkpoints.seeds() if (progress := checkpoints.progress(seed))]
        write_progress(folder, self.config, self._described, saved)
        return [progress.to_dict() for progress in saved]

    def _train(
        self,
        task: Task,
        folder: Path,
        seeds: Sequence[int],
        known: dict[int, Progress],
        hardware: Hardware,
        watcher: Watcher,
    ) -> None:
        wanted = [known.get(seed) or Progress(seed, Plateau(task.settings.learning_rate)) for seed in seeds]
        unfinished = [progress for progress in wanted if not progress.finished]
        if not unfinished:
            return
        details = {
            "seeds": [seed.seed for seed in unfinished],
            "devices": hardware.description,
            "layout": hardware.layout,
        }
        hosts.from_writer(lambda: run_folder.record_training(folder, details))
        axis = hardware.seed_axis(task, hosts.from_writer(lambda: hardware.width(task)))
        for saved in Trainer(task, axis, Checkpoints(folder), watcher).run(unfinished):
            known.update({progress.seed: progress for progress in saved})
            if saved:
                hosts.from_writer(
                    lambda: write_progress(folder, self.config, self._described, known.values())
                )

    def record_perplexities(self, folder: Path) -> bool:
        """Score each finished seed that lacks a score from its saved weights. Say whether any did."""
        run = load_run(folder)
        splits = {
            f"{name}_perplexity": self.vocabulary.encode(
                self.corpus.sentences(name), self.config.data.max_length
            )
            for name in ("val", "test")
        }
        metrics = {}
        for entry in run.results["seeds"]:
            if (
                entry["status"] not in ("training", "diverged")
                and not splits.keys() <= entry["metrics"].keys()
            ):
                model = run.model(entry["seed"])
                metrics[entry["seed"]] = {
                    name: perplexity(model.token_losses(ids), ids) for name, ids in splits.items()
                }
        if metrics:
            run.record_metrics(metrics)
        return bool(metrics)
