"""Both Transformers in PyTorch, with its fused attention. The forms are those of `pytorch_models`.

In the "packed" form only attention sees the padded batch, and every other layer takes real tokens alone.
"""

from collections.abc import Mapping

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn import functional

from experiments.benchmark.pytorch_models import linear, mean_loss
from jaxchild.data.vocabulary import EOS, PAD, SOS, UNK

_RANDOM_WORD_SHARE = 0.1
Rows = Float[Tensor, "*rows width"]


def _norm(scale: np.ndarray, bias: np.ndarray) -> nn.LayerNorm:
    layer = nn.LayerNorm(len(scale))
    layer.load_state_dict({"weight": torch.tensor(scale), "bias": torch.tensor(bias)})
    return layer


class _Block(nn.Module):
    def __init__(self, weights: Mapping[str, np.ndarray], layer: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout

        def own(name: str, first: str) -> list[np.ndarray]:
            return [weights[f"blocks-{name}-{part}"][layer] for part in (first, "bias")]

        self.attention_in, self.attention_out, self.expand, self.reduce = (
            linear(*own(name, "kernel")) for name in ("attention_in", "attention_out", "expand", "reduce")
        )
        self.attention_norm, self.feed_forward_norm = (
            _norm(*own(name, "scale")) for name in ("attention_norm", "feed_forward_norm")
        )

    def forward(
        self, rows: Rows, is_real: Bool[Tensor, "batch time"], places: Tensor | None, causal: bool
    ) -> Rows:
        """`places` are those of packed rows in the flattened batch."""
        projected = self.attention_in(self.attention_norm(rows) if causal else rows)
        if places is not None:
            projected = projected.new_zeros(is_real.numel(), projected.shape[1]).index_copy_(
                0, places, projected
            )
        queries, keys, values = projected.view(*is_real.shape, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(
            queries,
            keys,
            values,
            attn_mask=None if causal else is_real[:, None, None],
            dropout_p=self.dropout * self.training,
            is_causal=causal,
        )
        mixed = mixed.transpose(1, 2).flatten(2)
        mixed = mixed if places is None else mixed.flatten(0, 1).index_select(0, places)
        rows = rows + functional.dropout(self.attention_out(mixed), self.dropout, self.training)
        rows = rows if causal else self.attention_norm(rows)
        wide = self.expand(self.feed_forward_norm(rows) if causal else rows)
        narrow = self.reduce(functional.gelu(wide, approximate="tanh" if causal else "none"))
        rows = rows + functional.dropout(narrow, self.dropout, self.training)
        return rows if causal else self.feed_forward_norm(rows)


class Transformer(nn.Module):
    causal = True

    def __init__(self, weights: Mapping[str, np.ndarray], dropout: float, heads: int) -> None:
        super().__init__()
        self.dropout = dropout
        self.embedding = nn.Parameter(torch.tensor(weights["embedding"]))
        self.positions = nn.Parameter(torch.tensor(weights["position_embedding"]))
        self.norm = _norm(weights["norm-scale"], weights["norm-bias"])
        layers = range(len(weights["blocks-expand-bias"]))
        self.blocks = nn.ModuleList(_Block(weights, layer, heads, dropout) for layer in layers)

    def forward(self, tokens: Int[Tensor, "batch time"], lengths: Int[Tensor, " batch"], form: str) -> Tensor:
        words = functional.embedding(tokens[:, :-1], self.embedding)
        rows, targets = self.states(words, tokens[:, 1:], tokens[:, 1:] != PAD, form)
        return mean_loss(self.norm(rows), self.embedding, None, targets, real_only=False)

    def states(
        self, words: Rows, targets: Tensor, is_real: Bool[Tensor, "batch time"], form: str
    ) -> tuple[Rows, Tensor]:
        """Return the last layer's rows and their targets. The tuned forms keep only rows with a target."""
        rows, places = words + self.positions[: words.shape[1]], None
        if form == "packed":
            places = is_real.flatten().nonzero()[:, 0]
            rows, targets = rows.flatten(0, 1).index_select(0, places), targets.flatten()[places]
        rows = functional.dropout(rows if self.causal else self.norm(rows), self.dropout, self.training)
        for block in self.blocks:
            rows = block(rows, is_real, places, self.causal)
        if form == "dense" or (form == "packed" and not self.causal):
            return rows[targets != PAD], targets[targets != PAD]
        return rows, targets

    def target_count(self, tokens: Int[Tensor, "batch time"]) -> Tensor:
        return (tokens[:, 1:] != PAD).sum()


class MaskedTransformer(Transformer):
    """It draws its own masks. Outside training it hides each first word, as our first loss does."""

    causal = False

    def __init__(
        self, weights: Mapping[str, np.ndarray], dropout: float, heads: int, mask_rate: float
    ) -> None:
        super().__init__(weights, dropout, heads)
        self.mask_rate = mask_rate
        self.mask_embedding = nn.Parameter(torch.tensor(weights["mask_embedding"]))
        self.output_bias = nn.Parameter(torch.tensor(weights["output_bias"]))
        self.head = linear(weights["head-kernel"], weights["head-bias"])
        self.head_norm = _norm(weights["head_norm-scale"], weights["head_norm-bias"])

    def forward(self, tokens: Int[Tensor, "batch time"], lengths: Int[Tensor, " batch"], form: str) -> Tensor:
        is_target = is_masked = (tokens.roll(1, dims=1) == SOS) & (tokens != PAD)
        shown = tokens
        if self.training:
            draws = torch.rand(2, *tokens.shape, device=tokens.device)
            is_target = ((tokens > EOS) | (tokens == UNK)) & (draws[0] < self.mask_rate)
            is_masked = is_target & (draws[1] >= _RANDOM_WORD_SHARE)
            shown = torch.where(is_target, torch.randint_like(tokens, EOS + 1, len(self.embedding)), tokens)
        words = torch.where(
            is_masked[..., None], self.mask_embedding, functional.embedding(shown, self.embedding)
        )
        rows, targets = self.states(words, torch.where(is_target, tokens, PAD), tokens != PAD, form)
        rows = self.head_norm(functional.gelu(self.head(rows)))
        self._targets = is_target.sum()
        return mean_loss(rows, self.embedding, self.output_bias, targets, real_only=False)

    def target_count(self, tokens: Int[Tensor, "batch time"]) -> Tensor:
        return self._targets
