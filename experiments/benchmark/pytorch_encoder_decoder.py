"""McCoy et al.'s encoder-decoder in PyTorch, from its equations.

The "recipe" calls both recurrent layers a token at a time, as they do. Any other form gives the encoder its
whole input, and likewise a decoder that is teacher-forced and has no attention.
"""

import random
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn import functional

from jaxchild.data.vocabulary import EOS, PAD, SOS

_CELLS = {"gru": nn.GRU, "lstm": nn.LSTM, "srn": nn.RNN}


class EncoderDecoder(nn.Module):
    def __init__(
        self,
        weights: Mapping[str, np.ndarray],
        dropout: float,
        cell: str,
        attention: str | None,
        positions: int,
        teacher_forcing: float,
        final_marks: str,
    ) -> None:
        super().__init__()
        self.dropout, self.attention, self.positions = dropout, attention, positions
        self.teacher_forcing, self.marks = teacher_forcing, list(map(int, final_marks.split()))
        width, parts = weights["embedding"].shape[1], ("encoder", "decoder")
        self.layers = nn.ModuleDict({part: _CELLS[cell](width, width) for part in parts})
        own = {
            name: torch.tensor(each.T.copy() if "kernel" in name else each) for name, each in weights.items()
        }
        self.layers.load_state_dict(
            {
                f"{part}.{theirs}_{side}_l0": own.pop(f"{part}_{side}_{ours}")
                for part in parts
                for side in ("ih", "hh")
                for theirs, ours in (("weight", "kernel"), ("bias", "bias"))
            }
        )
        self.weights = nn.ParameterDict(own)
        self._terms = 0

    def forward(self, tokens: Int[Tensor, "batch time"], lengths: Int[Tensor, " batch"], form: str) -> Tensor:
        separators = (tokens[:, 1:] == SOS).int().argmax(1) + 1
        if form == "static" or (separators != separators[0]).any():
            raise RuntimeError("this baseline needs train.order=by_length, and cannot be a CUDA graph")
        inputs, targets = tokens[:, 1 : separators[0]].T, tokens[:, separators[0] + 1 :].T
        if self.marks:
            targets = targets[:-1].masked_fill(targets[:-1] == EOS, PAD)
        encoded, state = self._encode(inputs, form)
        is_forced, previous = (
            not self.training or random.random() < self.teacher_forcing,
            torch.full_like(targets[:1], SOS),
        )
        if is_forced and not self.attention and form != "recipe":
            logits = self._decode(torch.cat([previous, targets[:-1]]), state, encoded)[0]
        else:
            steps = []
            for target in targets:
                step, state = self._decode(previous, state, encoded)
                steps.append(step)
                previous = target[None] if is_forced else step.argmax(2)
                if not is_forced and int(previous[0, 0]) in (self.marks or [EOS]):
                    break
            logits = torch.cat(steps)
        targets = targets[: len(logits)]
        self._terms = int((targets != PAD).sum())
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=PAD)

    def target_count(self, tokens: Int[Tensor, "batch time"]) -> int:
        """Of the last batch, which may have ended early."""
        return self._terms

    def _encode(
        self, inputs: Int[Tensor, "time batch"], form: str
    ) -> tuple[Float[Tensor, "time batch hidden"], Any]:
        outputs, state = [], None
        for words in inputs.split(1 if form == "recipe" else len(inputs)):
            output, state = self.layers["encoder"](
                functional.embedding(words, self.weights["embedding"]), state
            )
            outputs.append(output)
        return torch.cat(outputs), state

    def _decode(self, previous: Int[Tensor, "time batch"], state: Any, encoded: Tensor) -> tuple[Tensor, Any]:
        word = functional.embedding(previous, self.weights["decoder_embedding"])
        inputs = word = functional.dropout(word, self.dropout, self.training)
        if self.attention:
            scores = self._linear("query", word, state[0] if isinstance(state, tuple) else state)
            if self.attention == "content":
                matches = torch.tanh(functional.linear(encoded, self.weights["key_kernel"]) + scores)
                scores = functional.pad(
                    (matches @ self.weights["score_vector"]).T, (0, self.positions - len(encoded))
                )[None]
            shares = scores.softmax(2)[..., : len(encoded)]
            inputs = self._linear("combine", word, torch.einsum("sbt,tbh->sbh", shares, encoded))
        outputs, state = self.layers["decoder"](inputs.relu(), state)
        return self._linear("output", outputs), state

    def _linear(self, name: str, *parts: Tensor) -> Tensor:
        return functional.linear(
            torch.cat(parts, 2), self.weights[f"{name}_kernel"], self.weights[f"{name}_bias"]
        )
