"""Our models in PyTorch, for the baselines. Each computes the same loss in several forms.

- "recipe": as the paper ran it, with packed sequences in the LSTM and logits on the padded batch.
- "packed": logits on real tokens only. In a Transformer, only attention sees the padded batch.
- "dense": logits on real tokens only, with the LSTM on the padded batch, which lets oneDNN or cuDNN fuse it.
- "static": no shape depends on the data, so a CUDA graph can capture the step.

Models that see images read stored features in every form, where the authors run the image network each step.
"""

import random
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from jaxchild.data.vocabulary import EOS, PAD, SOS, UNK

Weights = Mapping[str, np.ndarray]
Tokens = Int[Tensor, "batch time"]
Mask = Bool[Tensor, "batch time"]
# They count SOS and EOS, and are on the CPU.
Lengths = Int[Tensor, " batch"]
Rows = Float[Tensor, "*rows width"]
# The mean loss, and the targets that it is over. Those equal to PAD do not count.
Loss = tuple[Tensor, Tensor]
_CELLS = {"gru": nn.GRU, "lstm": nn.LSTM, "srn": nn.RNN}
_CELL_ARRAYS = ("ih_kernel", "hh_kernel", "ih_bias", "hh_bias")
_RANDOM_WORD_SHARE = 0.1


class _Model(nn.Module):
    """The arrays in `plain` become parameters under their own names. `build` makes the other layers."""

    plain: tuple[str, ...] = ()

    def __init__(self, weights: Weights, settings: Any) -> None:
        super().__init__()
        self.settings = settings
        for name in self.plain:
            setattr(self, name, nn.Parameter(torch.tensor(weights[name])))
        self.build(weights)

    def build(self, weights: Weights) -> None: ...

    def dropped(self, values: Tensor) -> Tensor:
        return functional.dropout(values, self.settings.dropout, self.training)

    def dropped_by_utterance(self, values: Float[Tensor, "batch time width"]) -> Tensor:
        return values * self.dropped(values.new_ones(len(values), 1, values.shape[2]))


class LSTM(_Model):
    plain = ("embedding", "output_bias")

    def build(self, weights: Weights) -> None:
        self.lstm = _lstm(weights)

    def forward(self, tokens: Tokens, lengths: Lengths, form: str, initial: Any = None) -> Loss:
        words = functional.embedding(tokens[:, :-1], self.embedding, padding_idx=PAD)
        states, targets = _recur(self.lstm, self.dropped_by_utterance(words), initial, tokens, lengths, form)
        return _loss(functional.linear(states, self.embedding, self.output_bias), targets)


class CaptioningLSTM(LSTM):
    def build(self, weights: Weights) -> None:
        super().build(weights)
        self.project = _linear(weights["project_weight"].T, weights["project_bias"])
        self.state = _linear(weights["state_weight"].T, weights["state_bias"])

    def forward(self, tokens: Tokens, lengths: Lengths, form: str, images: Any = None) -> Loss:
        initial = self.state(functional.normalize(self.project(images)))[None].chunk(2, dim=2)
        return super().forward(tokens, lengths, form, tuple(each.contiguous() for each in initial))


class GRU(_Model):
    def build(self, weights: Weights) -> None:
        self.embedding = nn.Parameter(torch.tensor(weights["weights-embed-embedding"]))
        self.output = _linear(weights["weights-output-kernel"], weights["weights-output-bias"])
        cell = "weights-recurrence-cell-dense"
        arrays = (weights[f"{cell}_{name}"] for name in ("i-kernel", "h-kernel", "i-bias"))
        self.gru = _recurrent(nn.GRU, *arrays)

    def forward(self, tokens: Tokens, lengths: Lengths, form: str) -> Loss:
        words = self.dropped(functional.embedding(tokens[:, :-1], self.embedding))
        states, targets = _recur(self.gru, words, None, tokens, lengths, form)
        return _loss(self.output(self.dropped(states)), targets)


class CBOW(_Model):
    plain = ("embedding", "output_weight")

    def forward(self, tokens: Tokens, lengths: Lengths, form: str) -> Loss:
        # The padding row starts at zero and gets no gradient, so a missing neighbour is zeros.
        padded = functional.pad(tokens, (1, 1), value=PAD)
        vectors = functional.embedding(padded, self.embedding, padding_idx=PAD)
        context = self.dropped_by_utterance((vectors[:, :-2] + vectors[:, 2:]) / 2)
        if form in ("packed", "dense"):
            context, tokens = _without_padding(context, tokens)
        return _loss(functional.linear(context, self.output_weight), tokens)


class SRN(_Model):
    """`nn.RNN` on one-hot inputs."""

    def build(self, weights: Weights) -> None:
        self.rnn = _recurrent(nn.RNN, weights["embedding"], weights["kernel_hh"], weights["bias"])
        self.output = _linear(weights["output_weight"].T, weights["output_bias"])

    def forward(self, tokens: Tokens, lengths: Lengths, form: str) -> Loss:
        separators = (tokens[:, 1:] == SOS).cumsum(1)
        shown = torch.where(separators[:, :-2] == 0, tokens[:, 1:-2], PAD)
        wanted = torch.where(separators[:, 1:-1] > 0, tokens[:, 3:], PAD)
        inputs = functional.one_hot(shown, self.rnn.input_size + EOS)[..., EOS:].float()
        if form == "packed":
            states, wanted = self.rnn(_packed(inputs, lengths - 3))[0].data, _packed(wanted, lengths - 3).data
        else:
            states = self.rnn(inputs)[0]
        if form in ("packed", "dense"):
            states, wanted = _without_padding(states, wanted)
        logits = self.output(states).flatten(0, -2)
        return functional.cross_entropy(logits, wanted.flatten() - EOS, ignore_index=PAD - EOS), wanted


class Contrastive(_Model):
    plain = ("embedding", "project_weight", "project_bias")

    def build(self, weights: Weights) -> None:
        self.lstm = _lstm(weights) if "kernel_hh" in weights else None

    def forward(self, tokens: Tokens, lengths: Lengths, form: str, images: Rows) -> Loss:
        words = functional.embedding(tokens, self.embedding, padding_idx=PAD)
        pairs, counts = torch.arange(len(tokens), device=tokens.device), (tokens != PAD).sum(1)
        if self.lstm is None:
            texts = words.sum(1) / counts[:, None]
        elif form in ("dense", "static"):
            texts = self.lstm(self.dropped_by_utterance(words))[0][pairs, counts - 1]
        else:
            _, (last_states, _) = self.lstm(_packed(self.dropped_by_utterance(words), lengths))
            texts = last_states[0]
        seen = functional.linear(images, self.project_weight, self.project_bias)
        scores = functional.normalize(seen) @ functional.normalize(texts).T / self.settings.temperature
        loss = (functional.cross_entropy(scores, pairs) + functional.cross_entropy(scores.T, pairs)) / 2
        return loss, tokens[:, 0]  # one target for each utterance


class _Block(_Model):
    def build(self, weights: Weights) -> None:
        for name in ("attention_in", "attention_out", "expand", "reduce"):
            self.add_module(name, _linear(weights[f"blocks-{name}-kernel"], weights[f"blocks-{name}-bias"]))
        self.attention_norm = _norm(weights, "blocks-attention_norm")
        self.feed_forward_norm = _norm(weights, "blocks-feed_forward_norm")

    def forward(self, rows: Rows, is_real: Mask, places: Tensor | None, causal: bool) -> Rows:
        """If the rows are packed, `places` are their indices in the flattened batch."""
        projected = self.attention_in(self.attention_norm(rows) if causal else rows)
        if places is not None:
            padded = projected.new_zeros(is_real.numel(), projected.shape[1])
            projected = padded.index_copy_(0, places, projected)
        heads, rate = self.settings.heads, self.settings.dropout if self.training else 0.0
        queries, keys, values = projected.view(*is_real.shape, 3, heads, -1).permute(2, 0, 3, 1, 4)
        mask = None if causal else is_real[:, None, None]
        mixed = functional.scaled_dot_product_attention(queries, keys, values, mask, rate, is_causal=causal)
        mixed = mixed.transpose(1, 2).flatten(2)
        mixed = mixed if places is None else mixed.flatten(0, 1).index_select(0, places)
        rows = rows + self.dropped(self.attention_out(mixed))
        rows = rows if causal else self.attention_norm(rows)
        wide = self.expand(self.feed_forward_norm(rows) if causal else rows)
        wide = functional.gelu(wide, approximate="tanh" if causal else "none")
        rows = rows + self.dropped(self.reduce(wide))
        return rows if causal else self.feed_forward_norm(rows)


class Transformer(_Model):
    causal = True
    plain: tuple[str, ...] = ("embedding", "position_embedding")

    def build(self, weights: Weights) -> None:
        self.norm, self.blocks = _norm(weights, "norm"), nn.ModuleList()
        for layer in range(self.settings.layers):
            own = {name: array[layer] for name, array in weights.items() if name.startswith("blocks-")}
            self.blocks.append(_Block(own, self.settings))

    def forward(self, tokens: Tokens, lengths: Lengths, form: str) -> Loss:
        words = functional.embedding(tokens[:, :-1], self.embedding)
        rows, targets = self.states(words, tokens[:, 1:], tokens[:, 1:] != PAD, form)
        return _loss(functional.linear(self.norm(rows), self.embedding), targets)

    def states(self, words: Rows, targets: Tokens, is_real: Mask, form: str) -> tuple[Rows, Tensor]:
        """Return the last layer's rows and their targets. The tuned forms keep only rows with a target."""
        rows, places = words + self.position_embedding[: words.shape[1]], None
        if form == "packed":
            places = is_real.flatten().nonzero()[:, 0]
            rows, targets = rows.flatten(0, 1).index_select(0, places), targets.flatten()[places]
        rows = self.dropped(rows if self.causal else self.norm(rows))
        for block in self.blocks:
            rows = block(rows, is_real, places, self.causal)
        if form == "dense" or (form == "packed" and not self.causal):
            return _without_padding(rows, targets)
        return rows, targets


class MaskedTransformer(Transformer):
    """It draws its own masks. Outside training it hides each first word, as `contest.first_loss` does."""

    causal = False
    plain = (*Transformer.plain, "mask_embedding", "output_bias")

    def build(self, weights: Weights) -> None:
        super().build(weights)
        self.head = _linear(weights["head-kernel"], weights["head-bias"])
        self.head_norm = _norm(weights, "head_norm")

    def forward(self, tokens: Tokens, lengths: Lengths, form: str) -> Loss:
        is_target = is_masked = (tokens.roll(1, dims=1) == SOS) & (tokens != PAD)
        shown = tokens
        if self.training:
            draws = torch.rand(2, *tokens.shape, device=tokens.device)
            is_target = ((tokens > EOS) | (tokens == UNK)) & (draws[0] < self.settings.mask_rate)
            is_masked = is_target & (draws[1] >= _RANDOM_WORD_SHARE)
            shown = torch.where(is_target, torch.randint_like(tokens, EOS + 1, len(self.embedding)), tokens)
        words = functional.embedding(shown, self.embedding)
        words = torch.where(is_masked[..., None], self.mask_embedding, words)
        rows, targets = self.states(words, torch.where(is_target, tokens, PAD), tokens != PAD, form)
        rows = self.head_norm(functional.gelu(self.head(rows)))
        return _loss(functional.linear(rows, self.embedding, self.output_bias), targets)


class EncoderDecoder(_Model):
    """McCoy et al.'s model, from its equations.

    The "recipe" calls both recurrent layers a token at a time, as they do. Any other form gives the encoder
    its whole input, and likewise a decoder that is teacher-forced and has no attention.
    """

    def build(self, weights: Weights) -> None:
        self.marks, unused = list(map(int, self.settings.final_marks.split())), dict(weights)
        for part in ("encoder", "decoder"):
            arrays = (unused.pop(f"{part}_{name}") for name in _CELL_ARRAYS)
            self.add_module(part, _recurrent(_CELLS[self.settings.cell], *arrays, batch_first=False))
        self.weights = nn.ParameterDict(
            {name: torch.tensor(each.T.copy() if "kernel" in name else each) for name, each in unused.items()}
        )

    def forward(self, tokens: Tokens, lengths: Lengths, form: str) -> Loss:
        separators = (tokens[:, 1:] == SOS).int().argmax(1) + 1
        if form == "static" or (separators != separators[0]).any():
            raise RuntimeError("this baseline needs train.order=by_length, and cannot be a CUDA graph")
        inputs, targets = tokens[:, 1 : separators[0]].T, tokens[:, separators[0] + 1 :].T
        if self.marks:
            targets = targets[:-1].masked_fill(targets[:-1] == EOS, PAD)
        encoded, state = self._encode(inputs, form)
        is_forced = not self.training or random.random() < self.settings.teacher_forcing
        previous = torch.full_like(targets[:1], SOS)
        if is_forced and not self.settings.attention and form != "recipe":
            return _loss(self._decode(torch.cat([previous, targets[:-1]]), state, encoded)[0], targets)
        steps = []
        for target in targets:
            step, state = self._decode(previous, state, encoded)
            steps.append(step)
            previous = target[None] if is_forced else step.argmax(2)
            if not is_forced and int(previous[0, 0]) in (self.marks or [EOS]):
                break
        return _loss(torch.cat(steps), targets[: len(steps)])

    def _encode(self, inputs: Int[Tensor, "time batch"], form: str) -> tuple[Rows, Any]:
        outputs, state = [], None
        for words in inputs.split(1 if form == "recipe" else len(inputs)):
            output, state = self.encoder(functional.embedding(words, self.weights["embedding"]), state)
            outputs.append(output)
        return torch.cat(outputs), state

    def _decode(self, previous: Int[Tensor, "time batch"], state: Any, encoded: Rows) -> tuple[Tensor, Any]:
        inputs = word = self.dropped(functional.embedding(previous, self.weights["decoder_embedding"]))
        if self.settings.attention:
            scores = self._affine("query", word, state[0] if isinstance(state, tuple) else state)
            if self.settings.attention == "content":
                matches = torch.tanh(functional.linear(encoded, self.weights["key_kernel"]) + scores)
                scores = (matches @ self.weights["score_vector"]).T
                scores = functional.pad(scores, (0, self.settings.positions - len(encoded)))[None]
            shares = scores.softmax(2)[..., : len(encoded)]
            inputs = self._affine("combine", word, torch.einsum("sbt,tbh->sbh", shares, encoded))
        outputs, state = self.decoder(inputs.relu(), state)
        return self._affine("output", outputs), state

    def _affine(self, name: str, *parts: Tensor) -> Tensor:
        weight, bias = self.weights[f"{name}_kernel"], self.weights[f"{name}_bias"]
        return functional.linear(torch.cat(parts, 2), weight, bias)


def _loss(logits: Tensor, targets: Tensor) -> Loss:
    return functional.cross_entropy(logits.flatten(0, -2), targets.flatten(), ignore_index=PAD), targets


def _without_padding(rows: Rows, targets: Tensor) -> tuple[Rows, Tensor]:
    return rows[targets != PAD], targets[targets != PAD]


def _packed(values: Tensor, lengths: Lengths) -> Any:
    return pack_padded_sequence(values, lengths, batch_first=True, enforce_sorted=False)


def _recur(
    layer: nn.RNNBase, inputs: Rows, initial: Any, tokens: Tokens, lengths: Lengths, form: str
) -> tuple[Rows, Tensor]:
    """Return the states that the output layer reads in this form, and their targets: the next tokens."""
    targets, lengths = tokens[:, 1:], lengths - 1
    if form in ("dense", "static"):
        states = layer(inputs, initial)[0]
        return _without_padding(states, targets) if form == "dense" else (states, targets)
    states = layer(_packed(inputs, lengths), initial)[0]
    if form == "recipe":
        return pad_packed_sequence(states, batch_first=True, total_length=targets.shape[1])[0], targets
    return states.data, _packed(targets, lengths).data


def _loaded(layer: nn.Module, **arrays: np.ndarray) -> nn.Module:
    layer.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
    return layer


def _linear(kernel: Float[np.ndarray, "inner outer"], bias: Float[np.ndarray, " outer"]) -> nn.Linear:
    return _loaded(nn.Linear(*kernel.shape), weight=kernel.T, bias=bias)


def _norm(weights: Weights, name: str) -> nn.LayerNorm:
    scale = weights[f"{name}-scale"]
    return _loaded(nn.LayerNorm(len(scale)), weight=scale, bias=weights[f"{name}-bias"])


def _recurrent(
    kind: Any, kernel_ih: np.ndarray, kernel_hh: np.ndarray, *biases: np.ndarray, batch_first: bool = True
) -> nn.RNNBase:
    """PyTorch's layers have two biases. Where our model has one, the second stays at zero."""
    layer = kind(len(kernel_ih), len(kernel_hh), batch_first=batch_first)
    layer.bias_hh_l0.requires_grad_(len(biases) == 2)
    bias_ih, bias_hh = biases if len(biases) == 2 else (biases[0], np.zeros_like(biases[0]))
    kernels = {"weight_ih_l0": kernel_ih.T, "weight_hh_l0": kernel_hh.T}
    return _loaded(layer, **kernels, bias_ih_l0=bias_ih, bias_hh_l0=bias_hh)


def _lstm(weights: Weights) -> nn.LSTM:
    return _recurrent(nn.LSTM, *(weights[name] for name in ("kernel_ih", "kernel_hh", "bias_ih", "bias_hh")))
