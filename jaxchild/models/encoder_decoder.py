"""The sequential encoder-decoders of McCoy, Frank & Linzen (2020), with their recipe.

Their GRU gets 88% of unseen sentences right, and fronts the main auxiliary of 1% of withheld questions.
docs/results.md has our scores.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped

from jaxchild.data.corpus import Corpus
from jaxchild.data.vocabulary import EOS, PAD, SOS, UNK, Vocabulary
from jaxchild.models.contract import ModelSettings, Transducer, register
from jaxchild.models.network import Batch, Images, Logits, Losses, Network, States, Tokens, Total
from jaxchild.models.parts import in_rows_of, normal_weight, uniform_weight
from jaxchild.ops.cells import CELLS, Gates, State, Units
from jaxchild.ops.compute import Compute
from jaxchild.ops.dropout import Dropout, dropout_scale
from jaxchild.ops.fed_back_loop import Times, fed_back_loop, multiplier, step_buckets
from jaxchild.ops.lookup import look_up
from jaxchild.ops.matmul import contract, dense
from jaxchild.ops.softmax import target_losses
from jaxchild.settings import SyntaxTaskSettings, choice, flag, from_data, real, share, whole

_GATES = {"srn": 1, "gru": 3, "lstm": 4}
_FINAL_MARKS = (".", "?")
_VALIDATED_TOGETHER = 48
_HASH_BASE = 2_654_435_761

Weights = dict[str, Array]
_ByWord = Float[Array, "batch word"]
_ByTime = Float[Array, "time batch hidden"]
# The steps taken, the state, the last word, and all the words.
_Written = tuple[Array, State, Array, Array]


@dataclass(frozen=True)
class EncoderDecoderSettings(ModelSettings):
    """The last two settings come from the data.

    If every target ends in a full stop or a question mark, `final_marks` has those marks' ids. `longest` is
    the most tokens in any input or target.
    """

    kind: str = "encoder_decoder"
    width: int = whole(256, most=16_384)
    cell: str = choice("gru", "lstm", "srn")
    attention: str | None = choice(None, "location", "content")
    positions: int = whole(20, most=512)
    dropout: float = share(0.1)
    dropout_in_evaluation: bool = flag(True)
    teacher_forcing: float = real(0.5, "a number from 0 to 1", lambda v: 0 <= v <= 1)
    final_marks: str = from_data("")
    longest: int | None = from_data(None)


class _Examples(NamedTuple):
    """Rows taken apart, time first. `separator` is the place of the second SOS, or of what ends the input."""

    inputs: Int[Array, "time batch"]
    targets: Int[Array, "time batch"]
    separator: Int[Array, " batch"]


@register
class EncoderDecoder(Network, Transducer):
    """A row is SOS, the input with its cue, SOS, the answer, EOS. After a final mark, EOS is no target."""

    Settings = EncoderDecoderSettings
    Data = SyntaxTaskSettings
    presets = {
        "encoder_decoder": {
            "train.batch_size": 5,
            "train.order": "by_length",
            "train.optimizer": "sgd",
            "train.momentum": 0.0,
            "train.learning_rate": 1e-3,
            "train.weight_decay": 0.0,
            "train.loss_per": "batch",
            "train.schedule": "constant",
            "train.validate_every": 1000,
            "train.criterion": "exact",
            "train.patience": 3,
            "train.min_steps": 30_000,
            "train.max_epochs": 300,
            "data.min_count": 1,
            "data.max_length": 128,
            "data.max_words": 18,
        }
    }
    title = "encoder-decoder"
    paper = "McCoy, Frank and Linzen (2020), Does Syntax Need to Grow on Trees?"
    validates_exact = True
    kernel_share = 0.5
    unread_tokens = 3

    @classmethod
    def variant(cls, settings: EncoderDecoderSettings) -> str:
        cell = settings.cell.upper()
        return f"{cell}, {settings.attention} attention" if settings.attention else cell

    @classmethod
    def input_limit(cls, settings: EncoderDecoderSettings) -> int | None:
        return settings.positions if settings.attention else None

    @classmethod
    def for_data(
        cls, settings: EncoderDecoderSettings, corpus: Corpus, vocabulary: Vocabulary
    ) -> EncoderDecoderSettings:
        targets = [each.target or () for each in corpus.utterances]
        is_marked = all(
            target and target[-1] in _FINAL_MARKS and not set(target[:-1]) & set(_FINAL_MARKS)
            for target in targets
        )
        marks = [vocabulary.id(mark) for mark in _FINAL_MARKS if is_marked and mark in vocabulary]
        longest = max(
            max(len(each.tokens), len(each.target or ()) + (not marks)) for each in corpus.utterances
        )
        return replace(settings, final_marks=" ".join(map(str, marks)), longest=longest)

    def __init__(self, settings: EncoderDecoderSettings, vocabulary_size: int, key: PRNGKeyArray) -> None:
        size, gates = settings.width, _GATES[settings.cell] * settings.width
        keys = iter(jax.random.split(key, 19))
        self.settings = settings
        self.embedding = normal_weight(next(keys), (vocabulary_size, size))
        self.decoder_embedding = normal_weight(next(keys), (vocabulary_size, size))
        layers = {
            f"{part}_{side}": (size, gates, size) for part in ("encoder", "decoder") for side in ("ih", "hh")
        }
        layers["output"] = (size, vocabulary_size, size)
        if settings.attention:
            layers["combine"] = (2 * size, size, 2 * size)
        if settings.attention == "location":
            layers["query"] = (2 * size, settings.positions, 2 * size)
        if settings.attention == "content":
            # One layer reads an encoder output, the state and the word. The first part is computed once.
            layers["query"] = (2 * size, size, 3 * size)
            self.key_kernel = uniform_weight(next(keys), (size, size), 3 * size)
            self.score_vector = uniform_weight(next(keys), (size,), 1)
        for name, (inner, outer, fan_in) in layers.items():
            setattr(self, f"{name}_kernel", uniform_weight(next(keys), (inner, outer), fan_in))
            setattr(self, f"{name}_bias", uniform_weight(next(keys), (outer,), fan_in))

    def __call__(self, tokens: Tokens, images: Images | None = None) -> Logits:
        examples = _taken_apart(tokens)
        return _placed(self._forward(examples, Compute())[0], examples.separator, tokens.shape[1])

    def hidden_states(self, tokens: Tokens, images: Images | None = None) -> States:
        examples, time = _taken_apart(tokens), tokens.shape[1]
        _, decoded, encoded = self._forward(examples, Compute())
        of_inputs = _placed(encoded, jnp.ones_like(examples.separator), time)
        return of_inputs + _placed(decoded, examples.separator, time)

    def losses(self, batch: Batch, compute: Compute, dropout: Dropout | None = None) -> Losses:
        examples, time = _taken_apart(batch.tokens), batch.tokens.shape[1]
        losses = self._scored(examples, compute, dropout)[0]
        return Losses(*(_placed(each, examples.separator + 1, time) for each in losses))

    def training_loss(self, batch: Batch, compute: Compute, dropout: Dropout | None) -> Total:
        return self._scored(_taken_apart(batch.tokens, self.settings.longest), compute, dropout)[0].total()

    def validation_totals(self, batch: Batch, compute: Compute) -> tuple[Total, ...]:
        """Greedy decoding writes the target exactly if each word is the likeliest after the right ones."""
        examples = _taken_apart(batch.tokens, self.settings.longest)
        losses, likeliest = self._scored(examples, compute, None)
        is_right = (likeliest == examples.targets) & (examples.targets != UNK)
        is_example = losses.is_target.any(axis=0)
        is_exact = is_example & (is_right | ~losses.is_target).all(axis=0)
        exact = Total(is_exact.sum(dtype=jnp.float32), is_example.sum(dtype=jnp.float32))
        return losses.total(), losses.of_words(examples.targets).total(), exact

    @classmethod
    def validation_batches(cls, ids: Int[np.ndarray, "row time"]) -> Int[np.ndarray, "batches rows"]:
        return in_rows_of(np.argsort((ids != PAD).sum(axis=1), kind="stable"), _VALIDATED_TOGETHER)

    def answers(self, inputs: Tokens, longest: int, compute: Compute) -> Int[Array, "batch longest"]:
        read = _taken_apart(inputs).inputs
        state, encoded = self._encode(read, compute)
        kernels, shared = self._decoder(encoded, read, compute)
        times, scales = multiplier(kernels, compute), self._dropout_scales(read, longest, None)
        ends = jnp.array([EOS, *self._marks])

        def write(so_far: _Written) -> _Written:
            time, state, previous, written = so_far
            state, logits = self._decode(times, shared, state, self._one_hot(previous), scales[time])
            word = jnp.where(jnp.isin(previous, ends), EOS, logits.argmax(axis=1)).astype(jnp.int32)
            return time + 1, state, word, written.at[time].set(word)

        def is_unfinished(so_far: _Written) -> Array:
            return (so_far[0] < longest) & ~jnp.isin(so_far[2], ends).all()

        nothing = jnp.full((longest, len(inputs)), EOS, jnp.int32)
        start = (jnp.int32(0), state, jnp.full_like(nothing[0], SOS), nothing)
        return lax.while_loop(is_unfinished, write, start)[3].T

    @property
    def _marks(self) -> list[int]:
        return list(map(int, self.settings.final_marks.split()))

    def _one_hot(self, words: Int[Array, " batch"]) -> _ByWord:
        return jax.nn.one_hot(words, len(self.embedding), dtype=jnp.float32)

    def _weights(self, kind: str, *names: str) -> Weights:
        return {name: getattr(self, f"{name}_{kind}")[...] for name in names}

    def _scored(
        self, examples: _Examples, compute: Compute, dropout: Dropout | None
    ) -> tuple[Losses, Int[Array, "time batch"]]:
        """Return the losses and the likeliest words, time first. `dropout` means training."""
        targets, is_forced, key = examples.targets, jnp.bool_(True), None
        if dropout is not None:
            coin, key = jax.random.split(dropout.key)
            is_forced = jax.random.bernoulli(coin, self.settings.teacher_forcing)
        logits = self._forward(examples, compute, key, is_forced)[0]
        likeliest, is_target = logits.argmax(axis=2), self._is_target(targets)
        # Without teacher forcing, the whole batch stops once its first example has written an end.
        ends = jnp.isin(likeliest[:, 0], jnp.array(self._marks or [EOS])).astype(jnp.int32)
        is_target &= (is_forced | (jnp.cumsum(ends) == ends))[:, None]
        values = target_losses(logits, targets)
        return Losses(jnp.where(is_target, values, 0.0), is_target), likeliest

    def _is_target(self, targets: Int[Array, "time batch"]) -> Bool[Array, "time batch"]:
        return (targets != PAD) & ((targets != EOS) | (not self._marks))

    def _forward(
        self, examples: _Examples, compute: Compute, key: PRNGKeyArray | None = None, is_forced: Any = True
    ) -> tuple[Float[Array, "time batch word"], _ByTime, _ByTime]:
        """Return the logits, the decoder's states and the encoder's."""
        inputs, targets, _ = examples
        state, encoded = self._encode(inputs, compute)

        def step(times: Times, shared: Weights, carry: Any, _: None, given: Any) -> tuple[Any, Any]:
            (state, previous), (target, is_forced, scale) = carry, given
            state, logits = self._decode(times, shared, state, lax.stop_gradient(previous), scale)
            word = jnp.where(is_forced, target, logits.argmax(axis=1))
            return (state, self._one_hot(word)), (logits, state.hidden)

        start = (state, self._one_hot(jnp.full(targets.shape[1], SOS)))
        given = (targets, jnp.full(len(targets), is_forced), self._dropout_scales(inputs, len(targets), key))
        needed = self._is_target(targets).any(axis=1).sum()
        decoder = self._decoder(encoded, inputs, compute)
        logits, decoded = fed_back_loop(step, compute, *decoder, start, None, given, needed)[1]
        return logits, decoded, encoded

    def _encode(self, inputs: Int[Array, "time batch"], compute: Compute) -> tuple[State, _ByTime]:
        """Return the state after each input's last token, and the outputs, which are zero past it."""
        cell, size, (steps, batch) = self.settings.cell, self.settings.width, inputs.shape
        is_read, biases = (inputs != PAD)[..., None], self._weights("bias", "encoder_ih", "encoder_hh")
        needed = is_read.any(axis=(1, 2)).sum()
        words = look_up(self.embedding[...], inputs.ravel(), compute)
        kernels, buckets = self._weights("kernel", *biases), step_buckets(steps, batch, compute)
        projected = dense(words, kernels.pop("encoder_ih"), biases.pop("encoder_ih"), needed * batch, buckets)

        def step(times: Times, biases: Weights, state: State, from_input: Gates, is_read: Array) -> Any:
            from_state = times("encoder_hh", state.hidden) + biases["encoder_hh"][None]
            after = _advance(cell, from_input, from_state, state)
            kept = jax.tree.map(partial(jnp.where, is_read), after, state)
            return kept, jnp.where(is_read, after.hidden, 0.0)

        zeros = jnp.zeros((batch, size), jnp.float32)
        start = State(zeros, zeros if cell == "lstm" else zeros[:, :0])
        by_step = projected.reshape(steps, batch, -1)
        return fed_back_loop(step, compute, kernels, biases, start, by_step, is_read, needed)

    def _decoder(
        self, encoded: _ByTime, inputs: Int[Array, "time batch"], compute: Compute
    ) -> tuple[Weights, Weights]:
        """Return the kernels of `_decode`, and all else that its steps share."""
        attention, positions = self.settings.attention, self.settings.positions
        layers = ("decoder_ih", "decoder_hh", "output", *(("query", "combine") if attention else ()))
        kernels = self._weights("kernel", *layers) | {"embedding": self.decoder_embedding[...]}
        shared = self._weights("bias", *layers)
        if attention:
            shared["encoded"] = encoded[:positions].swapaxes(0, 1)
        if attention == "content":
            shared["keys"] = contract("bti,io->bto", shared["encoded"], self.key_kernel[...], compute)
            shared["is_read"] = (inputs[:positions].T != PAD).astype(jnp.float32)
            shared["score_vector"] = self.score_vector[...]
        return kernels, shared

    def _decode(
        self, times: Times, shared: Weights, state: State, previous: _ByWord, dropout: Units
    ) -> tuple[State, _ByWord]:
        """Take one step of the decoder. Attention is never masked, so padding gets some weight."""

        def layer(name: str, *parts: Units) -> Array:
            return times(name, jnp.concatenate(parts, axis=1)) + shared[name][None]

        inputs = word = times("embedding", previous) * dropout
        if self.settings.attention:
            scores, encoded = layer("query", word, state.hidden), shared["encoded"]
            if self.settings.attention == "content":
                matches = jnp.tanh(shared["keys"] + scores[:, None])
                scores = contract("bth,h->bt", matches, shared["score_vector"], Compute()) * shared["is_read"]
                scores = jnp.pad(scores, ((0, 0), (0, self.settings.positions - encoded.shape[1])))
            weights = jax.nn.softmax(scores, axis=1)[:, : encoded.shape[1]]
            inputs = layer("combine", word, contract("bt,bth->bh", weights, encoded, Compute()))
        from_input, from_state = layer("decoder_ih", jax.nn.relu(inputs)), layer("decoder_hh", state.hidden)
        state = _advance(self.settings.cell, from_input, from_state, state)
        return state, layer("output", state.hidden)

    def _dropout_scales(
        self, inputs: Int[Array, "time batch"], steps: int, key: PRNGKeyArray | None
    ) -> _ByTime:
        """The authors leave dropout on in evaluation. There an input's masks depend on its words alone."""
        settings, batch = self.settings, inputs.shape[1]
        if not settings.dropout or (key is None and not settings.dropout_in_evaluation):
            return jnp.ones((steps, batch, 1), jnp.float32)
        rows = jnp.arange(batch, dtype=jnp.uint32)
        if key is None:
            powers = np.cumprod(np.full((len(inputs), 1), _HASH_BASE, np.uint32), axis=0, dtype=np.uint32)
            key = jax.random.key(0, impl="threefry2x32")
            rows = (inputs.astype(jnp.uint32) * powers).sum(axis=0)

        def scale(time: Array, row: Array) -> Array:
            own = jax.random.fold_in(jax.random.fold_in(key, row), time)
            return dropout_scale(Dropout(own, settings.dropout), (settings.width,))

        return jax.vmap(jax.vmap(scale, (None, 0)), (0, None))(jnp.arange(steps), rows)


def _advance(cell: str, from_input: Gates, from_state: Gates, state: State) -> State:
    if cell == "lstm":
        return CELLS["lstm"].forward(CELLS["lstm"].activate(from_input + from_state), state.cell_state)
    if cell == "srn":
        return state._replace(hidden=jnp.tanh(from_input + from_state))
    inputs, states = jnp.split(from_input, 3, axis=1), jnp.split(from_state, 3, axis=1)
    reset_gate, update_gate = jax.nn.sigmoid(inputs[0] + states[0]), jax.nn.sigmoid(inputs[1] + states[1])
    candidate = jnp.tanh(inputs[2] + reset_gate * states[2])
    return state._replace(hidden=(1 - update_gate) * candidate + update_gate * state.hidden)


def _taken_apart(tokens: Tokens, longest: int | None = None) -> _Examples:
    rest = jnp.asarray(tokens)[:, 1:]
    is_input = jnp.cumsum((rest == PAD) | (rest == SOS) | (rest == EOS), axis=1) == 0
    inputs, separator = jnp.where(is_input, rest, PAD)[:, :longest], is_input.sum(axis=1) + 1
    places = separator[:, None] + jnp.arange(inputs.shape[1])[None]
    return _Examples(inputs.T, jnp.take_along_axis(rest, places, axis=1, fill_value=PAD).T, separator)


def _placed(
    values: Shaped[Array, "step batch ..."], start: Int[Array, " batch"], time: int
) -> Shaped[Array, "batch time ..."]:
    """Return each row's values from its `start` on, and zeros elsewhere."""
    steps = jnp.arange(time)[None] - start[:, None]
    rows = jnp.arange(len(start))[:, None]
    return values.at[jnp.where(steps < 0, len(values), steps), rows].get(mode="fill", fill_value=0)
