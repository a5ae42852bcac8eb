"""One PyTorch process of a baseline. It never imports JAX, so their threads and memory stay apart."""

import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

import numpy as np
import torch
from jaxtyping import Int

from experiments.benchmark import Job, pytorch_models
from jaxchild.data.vocabulary import PAD

_TRIAL_STEPS = 8
# One small model leaves a GPU mostly idle, so this many seeds run side by side.
_MOST_STREAMS = 8

Batches = Int[np.ndarray, "step batch time"]


class Learner:
    """One seed, trained eagerly."""

    def __init__(self, job: Job, form: str) -> None:
        self.job = job
        self.form = form
        model_class = getattr(pytorch_models, job.peer)
        self.model = model_class(job.weights, job.model).to(job.device)
        self.features = None if job.features is None else torch.from_numpy(job.features).to(job.device)
        settings, weights, fused = job.settings, self.model.parameters(), job.tuned or None
        if settings.optimizer == "sgd":
            self.optimizer = torch.optim.SGD(weights, settings.learning_rate, settings.momentum, fused=fused)
        else:
            is_graphed = job.device != "cpu" and form == "static"
            options = {"weight_decay": settings.weight_decay, "fused": fused, "capturable": is_graphed}
            self.optimizer = torch.optim.AdamW(weights, settings.learning_rate, **options)

    def loss(self, tokens: torch.Tensor, lengths: torch.Tensor) -> pytorch_models.Loss:
        halved = self.job.settings.precision == "bfloat16"
        with torch.autocast(tokens.device.type, torch.bfloat16, enabled=halved, cache_enabled=False):
            if self.features is None:
                return self.model(tokens, lengths, self.form)
            return self.model(tokens[:, :-1], lengths, self.form, self.features[tokens[:, -1]].float())

    def step(self, tokens: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        self.optimizer.zero_grad(set_to_none=True)
        (loss, targets), per = self.loss(tokens, lengths), self.job.settings.loss_per
        if per == "token":
            loss.backward()
        else:
            (loss * (targets != PAD).sum() / (len(tokens) if per == "sentence" else 1)).backward()
        if most := self.job.settings.clip_norm:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), most, foreach=self.job.tuned or None)
        self.optimizer.step()
        return loss.detach()

    def train(self, batches: Batches) -> list[torch.Tensor]:
        return [self.step(*self.on_device(batch)) for batch in batches]

    def on_device(self, batch: Int[np.ndarray, "batch time"]) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the tokens and their lengths. Like a collate function, pad only to the longest utterance."""
        words, frames = np.split(batch, [batch.shape[1] - (self.features is not None)], axis=1)
        lengths = (words != PAD).sum(axis=1)
        tokens = batch if self.form == "static" else np.hstack([words[:, : lengths.max()], frames])
        return torch.tensor(tokens, dtype=torch.long).to(self.job.device), torch.tensor(lengths)


class _GraphedLearners:
    """Several seeds, each a CUDA graph on a stream of its own."""

    def __init__(self, job: Job, example: Int[np.ndarray, "batch time"]) -> None:
        self.seeds = min(job.seeds, _MOST_STREAMS)
        self._device = job.device
        self._captured = []
        for _ in range(self.seeds):
            learner, stream, graph = Learner(job, "static"), torch.cuda.Stream(), torch.cuda.CUDAGraph()
            tokens, lengths = learner.on_device(example)
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                for _ in range(3):
                    learner.step(tokens, lengths)
            torch.cuda.synchronize()
            with torch.cuda.graph(graph, stream=stream):
                learner.step(tokens, lengths)
            self._captured.append((learner, stream, graph, tokens))

    def train(self, batches: Batches) -> None:
        resident = torch.tensor(batches, dtype=torch.long).to(self._device)
        torch.cuda.synchronize()
        for batch in resident:
            for _, stream, graph, tokens in self._captured:
                with torch.cuda.stream(stream):
                    tokens.copy_(batch)
                    graph.replay()
        torch.cuda.synchronize()


def serve(connection: Connection, job: Job, example: Batches) -> None:
    """Send the chosen form and a first loss. Then train on each array received, and send the steps taken."""
    _configure(job)
    form, seeds, train = _fastest(job, example)
    fresh = Learner(job, form)
    fresh.model.eval()
    recurrence_types = _watch_recurrences(fresh.model)
    with torch.no_grad():
        first_loss = float(fresh.loss(*fresh.on_device(example[0]))[0])
    versions = {"torch": str(torch.__version__), "cudnn": torch.backends.cudnn.version()}
    details = {"form": form, "first_loss": first_loss, "seeds_each": seeds, **versions}
    connection.send(details | {"recurrence_types": sorted(recurrence_types)})
    with suppress(EOFError):  # The benchmark has ended.
        while True:
            _seconds(train, batches := connection.recv(), job)
            connection.send(seeds * len(batches))


def _watch_recurrences(model: torch.nn.Module) -> set[str]:
    """Collect the types that recurrent layers compute in. Asked for bfloat16, cuDNN's may use float16."""
    types = set[str]()
    for layer in model.modules():
        if isinstance(layer, torch.nn.RNNBase):
            layer.register_forward_hook(
                lambda _, __, outputs: types.add(str(outputs[0].data.dtype).removeprefix("torch."))
            )
    return types


def _configure(job: Job) -> None:
    if job.device != "cpu" and not torch.cuda.is_available():
        raise RuntimeError("this PyTorch build cannot use the GPU")
    torch.set_num_threads(job.threads)
    # By default, cuDNN rounds float32 to TF32 and PyTorch's other products do not.
    in_tf32 = job.settings.precision == "tensorfloat32"
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = in_tf32
    if job.tuned:
        torch.set_flush_denormal(True)
        torch.backends.cudnn.benchmark = True


def _fastest(job: Job, example: Batches) -> tuple[str, int, Callable[[Batches], object]]:
    if job.tuned and job.device != "cpu":
        graphed = _GraphedLearners(job, example[0])
        return "static", graphed.seeds, graphed.train
    learners = [Learner(job, form) for form in (("packed", "dense") if job.tuned else ("recipe",))]
    trial = example[:_TRIAL_STEPS]
    best = min(learners, key=lambda learner: min(_seconds(learner.train, trial, job) for _ in range(2)))
    return best.form, 1, best.train


def _seconds(train: Callable[[Batches], object], batches: Batches, job: Job) -> float:
    started = time.perf_counter()
    train(batches)
    if job.device != "cpu":
        torch.cuda.synchronize()
    return time.perf_counter() - started
