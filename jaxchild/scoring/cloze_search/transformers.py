"""The causal Transformer with cached keys and values, and the masked one's prediction at a blank."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxchild.data.vocabulary import UNK
from jaxchild.errors import InputError
from jaxchild.evaluation.blanks import ExactFilling
from jaxchild.models.masked_transformer import MaskedTransformer
from jaxchild.models.network import Batch
from jaxchild.models.transformer import Transformer
from jaxchild.models.transformer_block import NORM_EPSILON
from jaxchild.ops.compute import Compute
from jaxchild.scoring.cloze_search.causal import OutputLayer, PartialFilling, Rows, Units
from jaxchild.scoring.cloze_search.words import Ids, Row

Memory = Float[np.ndarray, "layer branch 2 head step head_width"]


def fill_masked(network: MaskedTransformer, row: Row, blank: int, ids: Ids) -> ExactFilling:
    """The model's own distribution at the blank.

    Under any true joint distribution, that is what normalising whole sentences over the fillers gives.
    Pseudo-likelihood would take a pass for every word of every filled sentence: hours for one child.
    """
    _check_length(network, row)
    # Few widths, so few compilations.
    tokens = np.pad(row, (0, min(-len(row) % 16, network.settings.positions - len(row))))
    tokens[blank] = UNK
    probabilities = np.asarray(
        _hidden_word(network, Batch(tokens[None], np.array([blank], np.int32))), np.float64
    )
    probabilities[UNK] += 1
    return ExactFilling(-np.log(np.maximum(probabilities[ids], np.finfo(np.float32).tiny)))


@jax.jit
def _hidden_word(network: MaskedTransformer, batch: Batch) -> Float[Array, " words"]:
    """The softmax, less 1 at the target: the network gives only losses, and this is their bias gradient."""
    return jax.grad(lambda net: net.losses(batch, Compute()).values.sum())(network).output_bias[...]


class TransformerTables:
    def __init__(self, network: Transformer) -> None:
        self.network = jax.tree.map(np.asarray, network)
        self.blocks = [
            jax.tree.map(lambda stacked, layer=layer: stacked[layer], self.network.blocks)
            for layer in range(network.settings.layers)
        ]
        embedding = self.network.embedding[...]
        self.output = OutputLayer(embedding, np.zeros(len(embedding), np.float32))

    def fill(self, row: Row, blank: int, ids: Ids) -> PartialFilling:
        _check_length(self.network, row)
        reader = _Reader(self, row[:blank], len(ids), len(row) - blank - 1)
        return PartialFilling(reader, self.output, row[blank:], ids)


class _Reader:
    def __init__(self, tables: TransformerTables, prefix: Row, branches: int, steps: int) -> None:
        self._tables = tables
        # The prefix is read as the one branch of an empty prefix. Then its memory is shared by all.
        self._shared, self._own = self._memory(1, 0), self._memory(1, len(prefix))
        for step in range(len(prefix)):
            self.after_prefix = self.read(np.array([0]), np.array([step]), prefix[step : step + 1])
        self._shared, self._own = self._own, self._memory(branches, steps)

    def read(self, branches: Rows, steps: Rows, tokens: Rows) -> Units:
        network = self._tables.network
        rows = network.embedding[...][tokens] + network.position_embedding[...][self._shared.shape[4] + steps]
        for layer, block in enumerate(self._tables.blocks):
            projected = _dense(block.attention_in, _norm(block.attention_norm, rows))
            rows += _dense(block.attention_out, self._attend(layer, projected, branches, steps))
            rows += _dense(block.reduce, _gelu(_dense(block.expand, _norm(block.feed_forward_norm, rows))))
        return _norm(network.norm, rows)

    def _memory(self, branches: int, steps: int) -> Memory:
        settings = self._tables.network.settings
        shape = (settings.layers, branches, 2, settings.heads, steps, settings.width // settings.heads)
        return np.zeros(shape, np.float32)

    def _attend(self, layer: int, projected: Units, branches: Rows, steps: Rows) -> Units:
        by_head = projected.reshape(len(branches), 3, self._own.shape[3], -1)
        self._own[layer, branches, :, :, steps] = by_head[:, 1:]
        own, (shared_keys, shared_values) = (
            self._own[layer, branches, :, :, : steps.max() + 1],
            self._shared[layer, 0],
        )
        queries = by_head[:, 0] * by_head.shape[3] ** -0.5
        # Scores are [head, key, row], so that the softmax runs along whole rows of memory.
        own_scores = np.einsum("rhd,rhkd->hkr", queries, own[:, 0])
        own_scores[:, np.arange(own.shape[3])[:, None] > steps] = -np.inf
        scores = np.concatenate([shared_keys @ queries.transpose(1, 2, 0), own_scores], 1)
        weights = np.exp(scores - scores.max(1, keepdims=True))
        weights /= weights.sum(1, keepdims=True)
        on_shared, on_own = np.split(weights, [shared_keys.shape[1]], 1)
        mixed = np.einsum("hkr,rhkd->rhd", on_own, own[:, 1])
        mixed += (on_shared.transpose(0, 2, 1) @ shared_values).transpose(1, 0, 2)
        return mixed.reshape(len(branches), -1)


def _dense(layer: Any, rows: Units) -> Units:
    outputs = rows @ layer.kernel[...]
    outputs += layer.bias[...]
    return outputs


def _norm(layer: Any, rows: Units) -> Units:
    rows = rows - rows.mean(1, keepdims=True)
    rows /= np.sqrt(np.einsum("rw,rw->r", rows, rows)[:, None] / rows.shape[1] + NORM_EPSILON)
    return rows * layer.scale[...] + layer.bias[...]


def _gelu(rows: Units) -> Units:
    """GPT-2's approximation, as x sigmoid(2 y) for x (1 + tanh y) / 2, which NumPy computes faster."""
    scale = -2 * (2 / np.pi) ** 0.5
    with np.errstate(over="ignore"):
        return rows / (1 + np.exp(rows * (scale + scale * 0.044715 * rows * rows)))


def _check_length(network: Transformer | MaskedTransformer, row: Row) -> None:
    if len(row) > network.settings.positions:
        raise InputError(
            f"An utterance of {len(row) - 2} words is too long for this Transformer. "
            f"Train it with `--set model.positions={len(row)}` or more."
        )
