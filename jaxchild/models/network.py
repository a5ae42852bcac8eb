"""The contract between a neural model and the trainer, and what our own networks share."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxchild.data.vocabulary import EOS, PAD, SOS
from jaxchild.models.contract import CausalModel, Model
from jaxchild.ops.compute import Compute
from jaxchild.ops.dropout import Dropout, Rows
from jaxchild.ops.matmul import contract
from jaxchild.ops.packing import Packing, pack
from jaxchild.ops.softmax import softmax_losses, softmax_total

Tokens = Int[Array | np.ndarray, "batch time"]
Images = Float[Array | np.ndarray, "batch feature"]
Logits = Float[Array, "batch time word"]
States = Float[Array, "batch time hidden"]
Indices = Int[Array | np.ndarray, " row"]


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
    is_target: Bool[Array, "batch time"]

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


class Predictions(NamedTuple):
    """What the output layer reads at each position, and the token that it should give there."""

    layer: OutputLayer
    rows: Rows
    packing: Packing
    targets: Int[Array, "batch time"]
    is_target: Bool[Array, "batch time"]
    ahead: int = 0
    """How many places after its position a target stands in the batch."""

    def losses(self, compute: Compute) -> Losses:
        wanted, used_rows = self.packing.gather(self.targets), self.packing.used_rows
        values = self.packing.spread(softmax_losses(self.rows, *self.layer, wanted, used_rows, compute))
        return Losses(jnp.where(self.is_target, values, 0.0), self.is_target).shifted(self.ahead)

    def total(self, compute: Compute, target_share: float = 1.0) -> Total:
        """`target_share` is the usual share of positions that have a target. A CPU skips the others."""
        packing, used_rows = self.packing, self.packing.used_rows
        by_row = (self.rows, packing.gather(self.targets), packing.gather(self.is_target) & packing.is_real)
        if compute.packed and target_share < 1:
            order, used_rows = jnp.argsort(~by_row[2], stable=True), by_row[2].sum()
            by_row, compute = jax.tree.map(lambda each: each[order], by_row), compute.for_share(target_share)
        rows, wanted, is_counted = by_row
        total = softmax_total(rows, *self.layer, wanted, is_counted, used_rows, compute)
        return Total(total, self.is_target.sum(dtype=total.dtype))


class Network(Model, nnx.Module):
    """A module that holds only parameters, so that it is a plain pytree under `grad`, `vmap` and Optax."""

    packs_rows: ClassVar[bool] = False
    """Whether `losses` goes through `pack`, and so gains from buckets and lanes."""
    kernel_share: ClassVar[float] = 1.0
    """The share of its kernels that a row passes through, from which a step's cost is estimated."""
    operands: ClassVar[tuple[str, ...]] = ()
    """The parameters that matrix products read. In bfloat16, the optimiser also writes a rounded copy."""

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

    def trains_packed(self, shape: tuple[int, int]) -> bool:
        """Whether `training_loss` gains from buckets, on batches of this shape."""
        return self.packs_rows

    def for_steps(self, compute: Compute) -> "Network":
        """Return the same weights, arranged as training steps read them fastest. `as_stored` undoes it."""
        return self

    def as_stored(self) -> "Network":
        return self

    def word_vectors(self) -> Float[Array, "word width"] | None:
        """Return the input embedding of each id, or None if there is no such table."""
        return self.embedding[...]

    @classmethod
    def row_counts(cls, tokens: Int[Array | np.ndarray, "*batch time"]) -> Int[Array | np.ndarray, "*batch"]:
        """Return the rows that each utterance takes when packed. A causal model never reads the last."""
        return (tokens[..., int(cls.is_a(CausalModel)) :] != PAD).sum(-1)


class SoftmaxNetwork(Network):
    """A model whose loss is that of an output layer over packed rows."""

    packs_rows = True

    def predictions(self, batch: Batch, compute: Compute, dropout: Dropout | None) -> Predictions:
        raise NotImplementedError

    def output_layer(self) -> OutputLayer:
        raise NotImplementedError

    def losses(self, batch: Batch, compute: Compute, dropout: Dropout | None = None) -> Losses:
        return self.predictions(batch, compute, dropout).losses(compute)

    def training_loss(self, batch: Batch, compute: Compute, dropout: Dropout | None) -> Total:
        return self.predictions(batch, compute, dropout).total(compute)


class CausalNetwork(SoftmaxNetwork, CausalModel):
    """A language model, given by its states over packed rows and its output layer."""

    def states(self, batch: Batch, packing: Packing, compute: Compute, dropout: Dropout | None) -> Rows:
        """Return the state after each token that `packing` lays out."""
        raise NotImplementedError

    def __call__(self, tokens: Tokens, images: Images | None = None) -> Logits:
        return self.output_layer().logits(self.hidden_states(tokens, images))

    def hidden_states(self, tokens: Tokens, images: Images | None = None) -> States:
        packing = every_token(tokens)
        return packing.spread(self.states(Batch(tokens, images=images), packing, Compute(), None))

    def predictions(self, batch: Batch, compute: Compute, dropout: Dropout | None) -> Predictions:
        targets = jnp.asarray(batch.tokens)[:, 1:]
        packing = pack((targets != PAD).sum(-1), targets.shape[1], compute, batch.first_rows)
        rows = self.states(batch, packing, compute, dropout)
        return Predictions(self.output_layer(), rows, packing, targets, packing.is_filled, ahead=1)


def every_token(tokens: Tokens) -> Packing:
    """Lay out every token that is not padding, the last one too."""
    return pack((jnp.asarray(tokens) != PAD).sum(-1), tokens.shape[1], Compute())


def in_rows_of(order: Int[np.ndarray, " row"], size: int) -> Int[np.ndarray, "batches rows"]:
    """Cut `order` into batches, and fill the last with -1."""
    return np.pad(order, (0, -len(order) % size), constant_values=-1).reshape(-1, size)


def single_tokens(rows: int) -> Packing:
    """Lay out independent rows of one token each."""
    return pack(jnp.ones(rows, jnp.int32), 1, Compute())


def normal_embedding(key: PRNGKeyArray, words: int, width: int, deviation: float = 1.0) -> nnx.Param:
    """Initialise as PyTorch's `nn.Embedding` does with a padding index, whose row starts at zero."""
    return nnx.Param((deviation * jax.random.normal(key, (words, width), jnp.float32)).at[PAD].set(0.0))


def uniform_weight(key: PRNGKeyArray, shape: tuple[int, ...], fan_in: int) -> nnx.Param:
    """Initialise as PyTorch's `nn.Linear` and `nn.LSTM` do."""
    bound = fan_in**-0.5
    return nnx.Param(jax.random.uniform(key, shape, jnp.float32, -bound, bound))


_Tree = TypeVar("_Tree")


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


# Shortcuts. A model that has the methods of one of these protocols is scored with less work.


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


class Stepwise(Protocol):
    """A causal network that continues from a prefix without reading it again. It has an `output_layer`.

    A recurrent one whose memory is arrays of `[slot, width]` may also set `steps_by_slices`. It then takes
    `slice(None)` for a step's indices, where each row has its own slot and one token or past may serve all.
    """

    is_recurrent: bool

    def step_tables(self) -> Any:
        """Return whatever can be worked out once for all steps."""

    def empty_memory(self, slots: int) -> Any: ...

    def step(self, tables: Any, memory: Any, step: Step) -> tuple[Float[Array, "row hidden"], Any]:
        """Return what the output layer reads after each row's token, and the memory with those rows added."""


class FromContext(Protocol):
    """A network that predicts a token from those on both sides of it. It has an `output_layer` too."""

    reach: int | None
    """How far it looks to each side, or None for the whole sentence."""

    def states_at(self, tokens: Int[Array, "row time"], positions: Indices) -> Float[Array, "row hidden"]:
        """Return what the output layer reads to predict the token at each position, which is not seen."""


class FillsBlanks(Protocol):
    """A model that scores all the words for a blank at once. A network that does is `FromContext`."""

    def blank_losses(self, tokens: Any, positions: Indices, words: Any) -> Float[Any, "row word"]:
        """Return each row's loss with each word at its position, up to a constant for the row."""


def offers(model: Model, method: str) -> bool:
    """Whether the model has this shortcut. A subclass that changes the losses does not inherit it."""
    for ancestor in type(model).__mro__:
        if method in vars(ancestor):
            return True
        if vars(ancestor).keys() & {"losses", "predictions", "states", "step", "token_losses"}:
            break
    return False
