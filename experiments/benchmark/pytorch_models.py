"""The recurrent models, CBOW and CVCL in PyTorch. Each `form` computes the same loss.

- "recipe": as the paper ran it, with packed sequences in the LSTM and logits on the padded batch.
- "packed": logits on real tokens only.
- "dense": the same, with the LSTM on the padded batch, which lets oneDNN or cuDNN fuse it.
- "static": no shape depends on the data, so a CUDA graph can capture the step.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from jaxchild.data.vocabulary import EOS, PAD, SOS


def _utterance_dropout(values: Float[Tensor, "batch time width"], rate: float, training: bool) -> Tensor:
    return values * functional.dropout(values.new_ones(len(values), 1, values.shape[2]), rate, training)


def mean_loss(
    states: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, real_only: bool
) -> Tensor:
    if real_only:
        states, targets = states[targets != PAD], targets[targets != PAD]
    logits = functional.linear(states, weight, bias)
    return functional.cross_entropy(logits.flatten(0, -2), targets.flatten(), ignore_index=PAD)


def _lstm(weights: Mapping[str, np.ndarray]) -> nn.LSTM:
    lstm = nn.LSTM(len(weights["kernel_ih"]), len(weights["kernel_hh"]), batch_first=True)
    lstm.load_state_dict(
        {f"weight_{side}_l0": torch.tensor(weights[f"kernel_{side}"].T) for side in ("ih", "hh")}
        | {f"bias_{side}_l0": torch.tensor(weights[f"bias_{side}"]) for side in ("ih", "hh")}
    )
    return lstm


def linear(kernel: Float[np.ndarray, "inner outer"], bias: Float[np.ndarray, " outer"]) -> nn.Linear:
    layer = nn.Linear(*kernel.shape)
    layer.load_state_dict({"weight": torch.tensor(kernel.T), "bias": torch.tensor(bias)})
    return layer


def _recur(
    layer: nn.RNNBase, inputs: Tensor, initial: Any, targets: Tensor, lengths: Tensor, form: str
) -> tuple[Tensor, Tensor]:
    """Return the states that the output layer reads in this form, and their targets."""
    if form in ("dense", "static"):
        states = layer(inputs, initial)[0]
        return (states[targets != PAD], targets[targets != PAD]) if form == "dense" else (states, targets)
    states = layer(pack_padded_sequence(inputs, lengths, batch_first=True, enforce_sorted=False), initial)[0]
    if form == "recipe":
        return pad_packed_sequence(states, batch_first=True, total_length=targets.shape[1])[0], targets
    return states.data, pack_padded_sequence(targets, lengths, batch_first=True, enforce_sorted=False).data


class LSTM(nn.Module):
    def __init__(self, weights: Mapping[str, np.ndarray], dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.embedding = nn.Parameter(torch.tensor(weights["embedding"]))
        self.output_bias = nn.Parameter(torch.tensor(weights["output_bias"]))
        self.lstm = _lstm(weights)

    def forward(
        self,
        tokens: Int[Tensor, "batch time"],
        lengths: Int[Tensor, " batch"],
        form: str,
        initial: tuple[Tensor, ...] | None = None,
    ) -> Tensor:
        """`lengths` count SOS and EOS, and lie on the CPU."""
        inputs = functional.embedding(tokens[:, :-1], self.embedding, padding_idx=PAD)
        inputs = _utterance_dropout(inputs, self.dropout, self.training)
        states, targets = _recur(self.lstm, inputs, initial, tokens[:, 1:], lengths - 1, form)
        return mean_loss(states, self.embedding, self.output_bias, targets, real_only=False)

    def target_count(self, tokens: Int[Tensor, "batch time"]) -> Tensor:
        return (tokens[:, 1:] != PAD).sum()


class CaptioningLSTM(LSTM):
    """It reads stored features in every form, where the authors run the image network at each step."""

    def __init__(self, weights: Mapping[str, np.ndarray], dropout: float) -> None:
        super().__init__(weights, dropout)
        self.project = linear(weights["project_weight"].T, weights["project_bias"])
        self.state = linear(weights["state_weight"].T, weights["state_bias"])

    def forward(self, tokens: Tensor, lengths: Tensor, form: str, images: Any = None) -> Tensor:
        initial = self.state(functional.normalize(self.project(images)))[None].chunk(2, dim=2)
        return super().forward(tokens, lengths, form, tuple(each.contiguous() for each in initial))


class GRU(nn.Module):
    """The state's bias stays at zero, since Flax's cell has none."""

    def __init__(self, weights: Mapping[str, np.ndarray], dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.embedding = nn.Parameter(torch.tensor(weights["weights-embed-embedding"]))
        self.output = linear(weights["weights-output-kernel"], weights["weights-output-bias"])
        self.gru = nn.GRU(self.output.in_features, self.output.in_features, batch_first=True)
        cell = "weights-recurrence-cell-dense"
        arrays = {
            "weight_ih_l0": weights[f"{cell}_i-kernel"].T,
            "weight_hh_l0": weights[f"{cell}_h-kernel"].T,
            "bias_ih_l0": weights[f"{cell}_i-bias"],
            "bias_hh_l0": np.zeros_like(weights[f"{cell}_i-bias"]),
        }
        self.gru.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        self.gru.bias_hh_l0.requires_grad_(False)

    def forward(self, tokens: Int[Tensor, "batch time"], lengths: Int[Tensor, " batch"], form: str) -> Tensor:
        inputs = self.dropout(functional.embedding(tokens[:, :-1], self.embedding))
        states, targets = _recur(self.gru, inputs, None, tokens[:, 1:], lengths - 1, form)
        return mean_loss(self.dropout(states), self.output.weight, self.output.bias, targets, real_only=False)

    target_count = LSTM.target_count


class CBOW(nn.Module):
    def __init__(self, weights: Mapping[str, np.ndarray], dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.embedding = nn.Parameter(torch.tensor(weights["embedding"]))
        self.output_weight = nn.Parameter(torch.tensor(weights["output_weight"]))

    def forward(self, tokens: Int[Tensor, "batch time"], lengths: Int[Tensor, " batch"], form: str) -> Tensor:
        # The padding row starts at zero and gets no gradient, so a missing neighbour is zeros.
        vectors = functional.embedding(
            functional.pad(tokens, (1, 1), value=PAD), self.embedding, padding_idx=PAD
        )
        context = _utterance_dropout((vectors[:, :-2] + vectors[:, 2:]) / 2, self.dropout, self.training)
        return mean_loss(context, self.output_weight, None, tokens, real_only=form in ("packed", "dense"))

    def target_count(self, tokens: Int[Tensor, "batch time"]) -> Tensor:
        return (tokens != PAD).sum()


class SRN(nn.Module):
    """`nn.RNN` on one-hot inputs. Its second bias stays at zero, since ours has one."""

    def __init__(self, weights: Mapping[str, np.ndarray], dropout: float) -> None:
        super().__init__()
        self.units, width = weights["embedding"].shape
        self.rnn, self.output = nn.RNN(self.units, width, batch_first=True), nn.Linear(width, self.units)
        arrays = {
            "rnn.weight_ih_l0": weights["embedding"].T,
            "rnn.weight_hh_l0": weights["kernel_hh"].T,
            "rnn.bias_ih_l0": weights["bias"],
            "rnn.bias_hh_l0": np.zeros_like(weights["bias"]),
            "output.weight": weights["output_weight"],
            "output.bias": weights["output_bias"],
        }
        self.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        self.rnn.bias_hh_l0.requires_grad_(False)

    def forward(self, tokens: Int[Tensor, "batch time"], lengths: Int[Tensor, " batch"], form: str) -> Tensor:
        separators = (tokens[:, 1:] == SOS).cumsum(1)
        shown = torch.where(separators[:, :-2] == 0, tokens[:, 1:-2], PAD)
        wanted = torch.where(separators[:, 1:-1] > 0, tokens[:, 3:], PAD)
        inputs = functional.one_hot(shown, self.units + EOS)[..., EOS:].float()
        if form == "packed":
            packed = pack_padded_sequence(inputs, lengths - 3, batch_first=True, enforce_sorted=False)
            states = self.rnn(packed)[0].data
            wanted = pack_padded_sequence(wanted, lengths - 3, batch_first=True, enforce_sorted=False).data
        else:
            states = self.rnn(inputs)[0]
        if form in ("packed", "dense"):
            states, wanted = states[wanted != PAD], wanted[wanted != PAD]
        return functional.cross_entropy(
            self.output(states).flatten(0, -2), wanted.flatten() - EOS, ignore_index=PAD - EOS
        )

    def target_count(self, tokens: Int[Tensor, "batch time"]) -> Tensor:
        return ((tokens != PAD) & (tokens != SOS) & ((tokens == SOS).cumsum(1) > 1)).sum()


class Contrastive(nn.Module):
    """It reads stored features in every form, where the authors run the image network at each step."""

    def __init__(self, weights: Mapping[str, np.ndarray], dropout: float, temperature: float) -> None:
        super().__init__()
        self.dropout, self.temperature = dropout, temperature
        self.embedding = nn.Parameter(torch.tensor(weights["embedding"]))
        self.project_weight = nn.Parameter(torch.tensor(weights["project_weight"]))
        self.project_bias = nn.Parameter(torch.tensor(weights["project_bias"]))
        self.lstm = _lstm(weights) if "kernel_hh" in weights else None

    def forward(
        self,
        tokens: Int[Tensor, "batch time"],
        lengths: Int[Tensor, " batch"],
        form: str,
        images: Float[Tensor, "batch feature"],
    ) -> Tensor:
        words = functional.embedding(tokens, self.embedding, padding_idx=PAD)
        pairs, counts = torch.arange(len(tokens), device=tokens.device), (tokens != PAD).sum(1)
        if self.lstm is None:
            texts = words.sum(1) / counts[:, None]
        elif form in ("dense", "static"):
            texts = self.lstm(_utterance_dropout(words, self.dropout, self.training))[0][pairs, counts - 1]
        else:
            words = _utterance_dropout(words, self.dropout, self.training)
            texts = self.lstm(pack_padded_sequence(words, lengths, batch_first=True, enforce_sorted=False))[
                1
            ][0][0]
        seen = functional.linear(images, self.project_weight, self.project_bias)
        scores = functional.normalize(seen) @ functional.normalize(texts).T / self.temperature
        return (functional.cross_entropy(scores, pairs) + functional.cross_entropy(scores.T, pairs)) / 2

    def target_count(self, tokens: Int[Tensor, "batch time"]) -> int:
        return len(tokens)
