"""jaxchild's LSTM for Transformers: one layer, with the output matrix tied to the embeddings.

`jaxchild export` copies this file into the model's folder. It has no dropout, as it is meant for scoring.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import GenerationMixin, PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutput


class LSTMConfig(PretrainedConfig):
    model_type = "jaxchild_lstm"

    def __init__(self, vocab_size: int = 4, hidden_size: int = 512, **others: Any) -> None:
        self.vocab_size, self.hidden_size, self.num_hidden_layers = vocab_size, hidden_size, 1
        super().__init__(**others)


class LSTMForCausalLM(PreTrainedModel, GenerationMixin):
    config_class = LSTMConfig

    def __init__(self, config: LSTMConfig) -> None:
        super().__init__(config)
        self.embedding = nn.Embedding(config.vocab_size, config.hidden_size)
        self.lstm = nn.LSTM(config.hidden_size, config.hidden_size, batch_first=True)
        self.output_bias = nn.Parameter(torch.zeros(config.vocab_size))
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        """PyTorch's own initialisation stands."""

    def get_input_embeddings(self) -> nn.Embedding:
        return self.embedding

    def prepare_inputs_for_generation(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, **_: Any
    ) -> dict[str, Any]:
        return {"input_ids": input_ids, "attention_mask": attention_mask}

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        output_hidden_states: bool | None = None,
        **_: Any,
    ) -> CausalLMOutput:
        is_real = torch.ones_like(input_ids) if attention_mask is None else attention_mask.long()
        # Real tokens go first, so that padding on the left never enters the state.
        order = torch.argsort(1 - is_real, dim=1, stable=True)
        states = self.lstm(self.embedding(input_ids.gather(1, order)))[0]
        states = states.take_along_dim(order.argsort(dim=1)[..., None], dim=1)
        logits = nn.functional.linear(states, self.embedding.weight, self.output_bias)
        loss = None
        if labels is not None:
            loss = nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())
        hidden = (self.embedding(input_ids), states) if output_hidden_states else None
        return CausalLMOutput(loss=loss, logits=logits, hidden_states=hidden)
