"""jaxchild's causal models for Transformers. `jaxchild export` copies this file into the model's folder.

They were trained on rows that start with exactly one <sos>. Some tools add a second, as lm-eval's rolling
perplexity does, and some add none. These classes read such a row as if it had one.
"""

from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput, CausalLMOutput

# A logit so low that its word is never predicted, yet finite in half precision.
_NEVER = -6e4


class _Rows:
    """`ids` are the rows with one <sos> first, and with any padding moved to their ends."""

    def __init__(self, given: Tensor, attention_mask: Tensor | None, sos: int) -> None:
        is_real = torch.ones_like(given).bool() if attention_mask is None else attention_mask.bool()
        self._places = (is_real & ((is_real & (given != sos)).cumsum(dim=1) > 0)).cumsum(dim=1)
        is_start = is_real & (self._places == 0)
        self._is_spare = is_start & (is_start.cumsum(dim=1) < is_start.sum(dim=1, keepdim=True))
        self._sos = sos
        self.ids = given.new_full((len(given), int(self._places.max()) + 1), sos)
        rows, columns = (is_real & ~is_start).nonzero(as_tuple=True)
        self.ids[rows, self._places[rows, columns]] = given[rows, columns]
        self.are_as_given = bool(((self._places == torch.arange(given.shape[1]).to(given)) | ~is_real).all())

    def as_given(self, values: Tensor) -> Tensor:
        return values.take_along_dim(self._places[..., None], dim=1)

    def output(self, logits: Tensor, states: tuple[Tensor, ...] | None, labels: Tensor | None) -> Any:
        logits, loss = self.as_given(logits), None
        # A second <sos> is certain, so that it adds nothing to a sentence's score.
        certain = torch.full_like(logits[0, 0], _NEVER)
        certain[self._sos] = 0
        logits = torch.where(self._is_spare[..., None], certain, logits)
        if labels is not None:
            loss = nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())
        return CausalLMOutput(loss, logits, states and tuple(map(self.as_given, states)))


class LSTMConfig(transformers.PretrainedConfig):
    model_type = "jaxchild_lstm"

    def __init__(self, vocab_size: int = 4, hidden_size: int = 512, **others: Any) -> None:
        self.vocab_size, self.hidden_size, self.num_hidden_layers = vocab_size, hidden_size, 1
        super().__init__(**others)


class LSTMModel(transformers.PreTrainedModel):
    """One layer. It has no dropout, as it is meant for scoring."""

    config_class = LSTMConfig

    def __init__(self, config: LSTMConfig) -> None:
        super().__init__(config)
        self.embedding = nn.Embedding(config.vocab_size, config.hidden_size)
        self.lstm = nn.LSTM(config.hidden_size, config.hidden_size, batch_first=True)
        self.output_bias = nn.Parameter(torch.zeros(config.vocab_size))
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        """Keep PyTorch's own initialisation."""

    def get_input_embeddings(self) -> nn.Embedding:
        return self.embedding

    def _layers(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        return (vectors := self.embedding(ids)), self.lstm(vectors)[0]

    def _shows_layers(self, asked: bool | None) -> bool:
        return self.config.output_hidden_states if asked is None else asked

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        output_hidden_states: bool | None = None,
        **_: Any,
    ) -> Any:
        rows = _Rows(input_ids, attention_mask, self.config.bos_token_id)
        layers = tuple(map(rows.as_given, self._layers(rows.ids)))
        return BaseModelOutput(layers[-1], layers if self._shows_layers(output_hidden_states) else None)


class LSTMForCausalLM(LSTMModel, transformers.GenerationMixin):
    """The output matrix is tied to the embeddings."""

    def prepare_inputs_for_generation(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, **_: Any
    ) -> dict[str, Any]:
        return {"input_ids": input_ids, "attention_mask": attention_mask}

    def forward(  # type: ignore[override]
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        output_hidden_states: bool | None = None,
        **_: Any,
    ) -> Any:
        rows = _Rows(input_ids, attention_mask, self.config.bos_token_id)
        layers = self._layers(rows.ids)
        logits = nn.functional.linear(layers[-1], self.embedding.weight, self.output_bias)
        return rows.output(logits, layers if self._shows_layers(output_hidden_states) else None, labels)


class TransformerConfig(transformers.GPT2Config):
    """A separate class, so that loading this model does not change how other GPT-2 models are loaded."""


class TransformerModel(transformers.GPT2Model):
    config_class = TransformerConfig


class TransformerForCausalLM(transformers.GPT2LMHeadModel):
    config_class = TransformerConfig

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        labels: Tensor | None = None,
        **others: Any,
    ) -> Any:
        # Generation keeps a cache of its own positions.
        if input_ids is not None and others.get("past_key_values") is None:
            rows = _Rows(input_ids, attention_mask, self.config.bos_token_id)
            if not rows.are_as_given:
                found = super().forward(rows.ids, output_hidden_states=others.get("output_hidden_states"))
                return rows.output(found.logits, found.hidden_states, labels)
        return super().forward(
            input_ids, attention_mask=attention_mask, position_ids=position_ids, labels=labels, **others
        )
