"""What a neural model must do to be trained and scored."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxchild.data.vocabulary import EOS, PAD, SOS
from jaxchild.models.contract import Model
from jaxchild.ops.compute import Compute
from jaxchild.ops.dropout import Dropout, Rows
from jaxchild.ops.matmul import contract

Tokens = Int[Array | np.ndarray, "batch time"]
Images = Float[Array | np.ndarray, "batch feature"]
Logits = Float[Array, "batch time word"]
States = Float[Array, "batch time hidden"]
Flags = Bool[Array, "batch time"]
Indices = Int[Array | np.ndarray, " row"]
_Tree = TypeVar("_Tree")


class Batch(NamedTuple):
    """Rows of SOS, words, EOS and padding.

    A masked model that is given `masked_position` hides just that token. `images` are what a model sees.
    `first_rows` says where each utterance begins in `Compute.lanes`. `slots` say where each token's
    embedding is, if the model holds only an `Excerpt` of them.
    """

    tokens: Int[Array | np.ndarray, "*batch time"]
    masked_position: Int[Array | np.ndarray, "*batch"] | None = None
    images: Float[Array | np.ndarray, "*batch feature"] | None = None
    first_rows: Int[Array | np.ndarray, "*batch"] | None = None
    slots: Int[Array, "*batch time"] | None = None

    @property
    def embedding_ids(self) -> Int[Array, "*batch time"]:
        return jnp.asarray(self.tokens if self.slots is None else self.slots)


class Losses(NamedTuple):
    """Entry `[row, t]` is the loss of token `t` in nats, or 0 where that token is not a target."""

    values: Float[Array, "batch time"]
    is_target: Flags

    def shifted(self, places: int) -> "Losses":
        """Index losses by their target, which comes so many places after the position that predicted it."""
        return Losses(*(jnp.pad(each, ((0, 0), (places, 0))) for each in self))

    def total(self) -> "Total":
        return Total(self.values.sum(), self.is_target.sum().astype(self.values.dtype))

    def mean(self) -> Float[Array, ""]:
        return self.total().mean()

    def of_words(self, tokens: Tokens) -> "Losses":
        """Leave out SOS and EOS, as perplexities do."""
        is_word = self.is_target & (tokens != SOS) & (tokens != EOS)
        return Losses(jnp.where(is_word, self.values, 0.0), is_word)


class Total(NamedTuple):
    """A sum over a batch, and the number of its terms."""

    sum: Float[Array, ""]
    terms: Float[Array, ""]

    def mean(self) -> Float[Array, ""]:
        return self.sum / jnp.maximum(self.terms, 1)


class OutputLayer(NamedTuple):
    weight: Float[Array, "word hidden"]
    bias: Float[Array, " word"] | None = None

    def logits(self, states: States) -> Logits:
        products = contract("bth,wh->btw", states, self.weight, Compute())
        return products if self.bias is None else products + self.bias[None, None]

    def logits_of(self, rows: Rows, words: Int[Array, " rows"]) -> Float[Array, " rows"]:
        """Return the logit of one word for each row."""
        products = (rows * self.weight[words]).sum(axis=1)
        return products if self.bias is None else products + self.bias[words]

    def among(self, words: slice | Int[Array, " word"]) -> "OutputLayer":
        return OutputLayer(self.weight[words], None if self.bias is None else self.bias[words])


class Network(Model, nnx.Module):
    """A module that holds only parameters, so that it is a plain pytree under `grad`, `vmap` and Optax."""

    packs_rows: ClassVar[bool] = False
    """Whether `losses` goes through `pack`, and so gains from buckets and lanes."""
    kernel_share: ClassVar[float] = 1.0
    """The share of its kernels that a row passes through, from which a step's cost is estimated."""
    operands: ClassVar[tuple[str, ...]] = ()
    """The parameters that matrix products read. In bfloat16, the optimiser also writes a rounded copy."""
    unread_tokens: ClassVar[int] = 0
    """How many of an utterance's tokens take no packed row. A causal network never reads the last."""
    only_looks_up_words: ClassVar[bool] = False
    """Whether the loss reads `embedding` only at `Batch.embedding_ids`."""

    embedding: nnx.Param

    def __init__(self, settings: Any, vocabulary_size: int, key: PRNGKeyArray) -> None:
        raise NotImplementedError

    def __call__(self, tokens: Tokens, images: Images | None = None) -> Logits:
        """Return logits whose entry t predicts token t + 1, as `losses` scores that token."""
        raise NotImplementedError

    def hidden_states(self, tokens: Tokens, images: Images | None = None) -> States:
        """Return what the output layer reads at each token."""
        raise NotImplementedError

    @property
    def depth(self) -> int:
        """Its number of layers."""
        return 1

    def layer_states(self, tokens: Tokens, images: Images | None, layer: int) -> States:
        """Return the states of a layer from 0, the input embeddings, to `depth`, the `hidden_states`."""
        if layer == self.depth:
            return self.hidden_states(tokens, images)
        table = self.word_vectors()
        assert table is not None and layer == 0
        return table[tokens]

    def losses(self, batch: Batch, compute: Compute, dropout: Dropout | None = None) -> Losses:
        """Return each token's loss. `dropout` means training; a rate that the settings put at 0 stays off."""
        raise NotImplementedError

    def training_loss(self, batch: Batch, compute: Compute, dropout: Dropout | None) -> Total:
        return self.losses(batch, compute, dropout).total()

    def validation_totals(self, batch: Batch, compute: Compute) -> tuple[Total, ...]:
        """Return the loss, then that of the words alone if it predicts any, then any exact matches."""
        losses = self.losses(batch, compute)
        return losses.total(), losses.of_words(batch.tokens).total()

    @classmethod
    def validation_batches(cls, ids: Int[np.ndarray, "row time"]) -> Int[np.ndarray, "batches rows"] | None:
        """Return the rows to validate together, with -1 for none, or None if any batches will do."""
        return None

    def with_operands(self, operands: dict[str, Array]) -> "Network":
        """Return a copy whose products read these values of its `operands`."""
        network = jax.tree.map(lambda weight: weight, self)
        for name, values in operands.items():
            setattr(network, name, nnx.Param(values))
        return network

    def is_hidden_matrix(self, name: str, weight: Array) -> bool:
        """Whether it is a layer's kernel, or a stack of them, which `muon_hidden` trains with Muon."""
        return "kernel" in name and weight.ndim == 2

    def trains_packed(self, shape: tuple[int, int]) -> bool:
        """Whether `training_loss` gains from buckets, on batches of this shape."""
        return self.packs_rows

    def for_steps(self, compute: Compute) -> "Network":
        """Return the same weights, arranged as training steps read them fastest. `as_stored` undoes it."""
        return self

    def as_stored(self) -> "Network":
        return self

    def word_table(self) -> Float[Array, "word width"]:
        """Return the table in which the network looks its input up."""
        return self.embedding[...]

    def word_vectors(self) -> Float[Array, "word width"] | None:
        """Return the input embedding of each id, or None if there is no such table."""
        return self.word_table()

    @classmethod
    def row_counts(cls, tokens: Int[Array | np.ndarray, "*batch time"]) -> Int[Array | np.ndarray, "*batch"]:
        """Return the rows that each utterance takes when packed."""
        return (tokens[..., cls.unread_tokens :] != PAD).sum(-1)


def new_network(settings: Any, vocabulary_size: int, key: PRNGKeyArray) -> Network:
    return settings.architecture(settings, vocabulary_size, key)


def abstract_network(settings: Any, vocabulary_size: int) -> Network:
    """A network whose parameters are only shapes."""
    return jax.eval_shape(lambda: new_network(settings, vocabulary_size, jax.random.key(0)))


def named_arrays(tree: Any) -> dict[str, Any]:
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def filled(template: _Tree, arrays: Mapping[str, Any]) -> _Tree:
    """The inverse of `named_arrays`."""
    return jax.tree.map_with_path(lambda path, _: arrays[_name(path)], template)


def _name(path: jax.tree_util.KeyPath) -> str:
    # Checkpoints store these names, so they leave out how Flax wraps a parameter.
    parts = (jax.tree_util.keystr((part,), simple=True) for part in path)
    return "-".join(part for part in parts if part not in ("value", "raw_value", "_raw_value"))


class Step(NamedTuple):
    """One more token for each row. What a row leaves for later tokens is kept in the memory, at its slot.

    Rows may share a token or a past, so each has an index into those. For a recurrent model a past is the
    slot of the token before. Otherwise it is the slots of the tokens at each time, up to the row's own.
    Slot 0 holds zeros. `images` come only with first tokens.
    """

    slots: Indices
    tokens: Int[Array | np.ndarray, " token"]
    times: Int[Array | np.ndarray, " token"]
    token_of: Indices
    pasts: Int[Array | np.ndarray, "past time"]
    past_of: Indices
    images: Float[Array | np.ndarray, "past feature"] | None


def offers(model: Model, method: str) -> bool:
    """Whether the model has this shortcut for scoring. A subclass that changes the losses loses it.

    A network with a shortcut has an `output_layer` too. There are three:

    - `step(tables, memory, step)` lets a causal network go on from a prefix without reading it again. It
      returns what the output layer reads, and the memory with the step's rows added. It comes with
      `step_tables()`, which all steps share, `empty_memory(slots)` and `is_recurrent`. If the memory is
      arrays of `[slot, width]`, `steps_by_slices` says that `slice(None)` will do for a step's indices.
    - `states_at(tokens, positions)` returns the state that predicts the token at each position from those
      on both sides. `reach` is how far it looks to each side, or None for the whole sentence.
    - `blank_losses(tokens, positions, words)`, which needs `reach` too, returns each row's loss with each
      word at its position, up to a constant for the row.
    """
    for ancestor in type(model).__mro__:
        if method in vars(ancestor):
            return True
        if vars(ancestor).keys() & {"losses", "predictions", "states", "step", "token_losses"}:
            break
    return False
