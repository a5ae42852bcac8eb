"""A GRU language model of stock Flax layers, trained by the LSTM's recipe. Copy it to start your own."""

from flax import nnx
from jaxtyping import Array, Float, Int

from jaxchild.models.stock.registration import register_model  # outside jaxchild: jaxchild.register_model


@register_model("gru")
class GRU(nnx.Module):
    def __init__(
        self, vocabulary_size: int, *, rngs: nnx.Rngs, width: int = 256, dropout: float = 0.3
    ) -> None:
        self.embed = nnx.Embed(vocabulary_size, width, rngs=rngs)
        self.recurrence = nnx.RNN(nnx.GRUCell(width, width, rngs=rngs), rngs=rngs)
        self.dropout = nnx.Dropout(dropout, rngs=rngs)
        self.output = nnx.Linear(width, vocabulary_size, rngs=rngs)

    def __call__(self, tokens: Int[Array, "batch time"]) -> Float[Array, "batch time vocabulary"]:
        states = self.recurrence(self.dropout(self.embed(tokens)))
        return self.output(self.dropout(states))
