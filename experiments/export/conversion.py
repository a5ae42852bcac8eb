"""A trained model's weights and tokenizer, converted to the formats of Hugging Face's Transformers."""

import re
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from jaxchild.data.tokenizer import TYPOGRAPHY, rules_of, tokenizer_for
from jaxchild.data.units import Units
from jaxchild.data.vocabulary import EOS, PAD, SOS, SPECIAL_WORDS, UNK
from jaxchild.models.contract import CausalModel
from jaxchild.models.network import named_arrays
from jaxchild.models.transformer import NORM_EPSILON
from jaxchild.runs.trained import TrainedModel

Arrays = dict[str, np.ndarray]
# The content of `config.json`, and the weights under Transformers' names.
Converted = tuple[dict[str, Any], Arrays]
# A logit so low that the mask token is never predicted, yet finite in half precision.
_NEVER = -6e4
_MASK = "<mask>"
# The most marks that are taken off either end of a word, one at a time.
_MOST_AFFIXES = 4


def converted(model: TrainedModel) -> Converted:
    settings = model.network.settings
    # With `model.spelling`, a word's vector is a sum of parts. Transformers needs only the sums.
    named = named_arrays(model.network).items()
    ours = {name: np.asarray(each) for name, each in named if not name.endswith("_parts")}
    ours["embedding"] = np.asarray(model.network.word_vectors())
    config, arrays = CONVERTERS[settings.kind](settings, ours)
    assert not ours, f"No place was found for {list(ours)}."
    config |= {"pad_token_id": PAD, "bos_token_id": SOS, "eos_token_id": EOS}
    return config, {name: np.ascontiguousarray(each, np.float32) for name, each in arrays.items()}


# Each converter removes from `ours` the arrays that it uses, so that a forgotten one is noticed.
def _lstm(settings: Any, ours: Arrays) -> Converted:
    arrays = {"embedding.weight": ours.pop("embedding"), "output_bias": ours.pop("output_bias")}
    for part in ("ih", "hh"):
        arrays[f"lstm.weight_{part}_l0"] = ours.pop(f"kernel_{part}").T
        arrays[f"lstm.bias_{part}_l0"] = ours.pop(f"bias_{part}")
    config = {"model_type": "jaxchild_lstm", "architectures": ["LSTMForCausalLM"], "use_cache": False}
    sizes = {"vocab_size": len(arrays["output_bias"]), "hidden_size": settings.width}
    return config | sizes | {"auto_map": _auto_map("LSTM")}, arrays


def _gpt2(settings: Any, ours: Arrays) -> Converted:
    arrays = {"wte.weight": ours.pop("embedding"), "wpe.weight": ours.pop("position_embedding")}
    places = {
        "norm": "ln_f",
        "blocks-attention_norm": "h.{}.ln_1",
        "blocks-attention_in": "h.{}.attn.c_attn",
        "blocks-attention_out": "h.{}.attn.c_proj",
        "blocks-feed_forward_norm": "h.{}.ln_2",
        "blocks-expand": "h.{}.mlp.c_fc",
        "blocks-reduce": "h.{}.mlp.c_proj",
    }
    arrays |= _take_layers(ours, places)
    config = {
        "model_type": "gpt2",
        "architectures": ["GPT2LMHeadModel"],
        "auto_map": _auto_map("Transformer"),
        "vocab_size": len(arrays["wte.weight"]),
        "n_positions": settings.positions,
        "n_embd": settings.width,
        "n_layer": settings.layers,
        "n_head": settings.heads,
        "n_inner": settings.feed_forward,
        "activation_function": "gelu_new",
        "layer_norm_epsilon": NORM_EPSILON,
    } | dict.fromkeys(("embd_pdrop", "attn_pdrop", "resid_pdrop"), settings.dropout)
    return config, {f"transformer.{name}": array for name, array in arrays.items()}


def _bert(settings: Any, ours: Arrays) -> Converted:
    """BERT has RoBERTa's layers, and counts positions from 0 as we do. The mask takes the last id."""
    words = np.vstack([ours.pop("embedding"), ours.pop("mask_embedding")])
    arrays = {
        "bert.embeddings.word_embeddings.weight": words,
        "bert.embeddings.position_embeddings.weight": ours.pop("position_embedding"),
        "bert.embeddings.token_type_embeddings.weight": np.zeros((1, settings.width)),
        "cls.predictions.bias": np.append(ours.pop("output_bias"), _NEVER),
    }
    projections, block = ("query", "key", "value"), "bert.encoder.layer.{}"
    for part in ("kernel", "bias"):
        thirds = np.split(ours.pop(f"blocks-attention_in-{part}"), 3, axis=-1)
        ours |= {f"blocks-{name}-{part}": third for name, third in zip(projections, thirds, strict=True)}
    places = {
        "norm": "bert.embeddings.LayerNorm",
        **{f"blocks-{name}": f"{block}.attention.self.{name}" for name in projections},
        "blocks-attention_out": f"{block}.attention.output.dense",
        "blocks-attention_norm": f"{block}.attention.output.LayerNorm",
        "blocks-expand": f"{block}.intermediate.dense",
        "blocks-reduce": f"{block}.output.dense",
        "blocks-feed_forward_norm": f"{block}.output.LayerNorm",
        "head": "cls.predictions.transform.dense",
        "head_norm": "cls.predictions.transform.LayerNorm",
    }
    arrays |= {name: array.T for name, array in _take_layers(ours, places).items()}
    config = {
        "model_type": "bert",
        "architectures": ["BertForMaskedLM"],
        "vocab_size": len(words),
        "max_position_embeddings": settings.positions,
        "type_vocab_size": 1,
        "hidden_size": settings.width,
        "num_hidden_layers": settings.layers,
        "num_attention_heads": settings.heads,
        "intermediate_size": settings.feed_forward,
        "hidden_act": "gelu",
        "layer_norm_eps": NORM_EPSILON,
    } | dict.fromkeys(("hidden_dropout_prob", "attention_probs_dropout_prob"), settings.dropout)
    return config, arrays


def _auto_map(prefix: str) -> dict[str, str]:
    """Name the classes of `modeling_jaxchild.py` that load a model."""
    classes = {"AutoConfig": "Config", "AutoModel": "Model", "AutoModelForCausalLM": "ForCausalLM"}
    return {loader: f"modeling_jaxchild.{prefix}{name}" for loader, name in classes.items()}


def _take_layers(ours: Arrays, places: Mapping[str, str]) -> Arrays:
    """Rename each layer's weight and bias. Our blocks are stacked, and `{}` stands for a block's number."""
    arrays = {}
    for name, place in places.items():
        for part, their_part in {"scale" if "norm" in name else "kernel": "weight", "bias": "bias"}.items():
            array = ours.pop(f"{name}-{part}")
            for number, each in enumerate(array if "{}" in place else [array]):
                arrays[f"{place.format(number)}.{their_part}"] = each
    return arrays


CONVERTERS = {"lstm": _lstm, "transformer": _gpt2, "masked_transformer": _bert}


def tokenizer_files(model: TrainedModel, description: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the text of `tokenizer.json`, and the content of `tokenizer_config.json`."""
    is_masked = not model.network.is_a(CausalModel)
    mask = [_MASK] if is_masked else []
    vocabulary = model.vocabulary
    words = [*vocabulary.words, *mask]
    sos, eos = words[SOS], words[EOS]
    tokenizer = splitting_like(description, vocabulary.whole_words.words[len(SPECIAL_WORDS) :])
    if isinstance(vocabulary, Units):
        tokenizer.model = vocabulary.tokenizer.model
        tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    else:
        tokenizer.model = models.WordLevel({word: index for index, word in enumerate(words)}, words[UNK])
    tokenizer.add_special_tokens([*SPECIAL_WORDS, *mask])
    # As with other causal models, text may be a prefix, so no EOS is added.
    tokenizer.post_processor = processors.TemplateProcessing(
        f"{sos} $A {eos}" if is_masked else f"{sos} $A", special_tokens=[(sos, SOS), (eos, EOS)]
    )
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        "pad_token": words[PAD],
        "unk_token": words[UNK],
        "bos_token": sos,
        "eos_token": eos,
        "clean_up_tokenization_spaces": False,
    }
    if is_masked:
        config |= {"mask_token": _MASK, "cls_token": sos, "sep_token": eos}
    if model.network.max_length:
        config["model_max_length"] = model.network.max_length
    return tokenizer.to_str(pretty=True), config


def splitting_like(description: Mapping[str, Any], words: Iterable[str]) -> Tokenizer:
    """Return a tokenizer without a vocabulary, which splits text as the corpus's does.

    Hugging Face's format cannot run spaCy, but it can hold spaCy's patterns. Both tokenizers then split each
    of `words` and each of spaCy's special cases, and wherever they differ, a rule is added.
    """
    tokenizer = Tokenizer(models.WordLevel({}, SPECIAL_WORDS[UNK]))
    if description["name"] == "whitespace":
        tokenizer.normalizer = normalizers.Lowercase()
        tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        return tokenizer
    language, split = description.get("language", "en"), tokenizer_for(description)
    rules, breaks = rules_of(description["name"], language)
    # Plain words and single marks come first, for speed. In some languages, so does an elided word.
    kept = [r"\p{L}+'?" if language in ("fr", "it", "ca") else r"\p{L}+", "."]
    wanted = {case: split(case) for case in sorted({*words, *map(str.lower, rules.rules)})}
    plain = _splitter(rules, breaks, kept)
    whole = {token for tokens in wanted.values() for token in tokens if _pieces(plain, token) != [token]}
    tokenizer.pre_tokenizer = _splitter(rules, breaks, [*kept, *map(re.escape, sorted(whole))])
    steps = [normalizers.NFC(), *(normalizers.Replace(chr(code), text) for code, text in TYPOGRAPHY.items())]
    if language in ("tr", "az"):
        steps += [normalizers.Replace("I", "ı"), normalizers.Replace("İ", "i")]
    steps.append(normalizers.Lowercase())
    for case, tokens in wanted.items():
        if _pieces(tokenizer.pre_tokenizer, case) != tokens:
            alone = Regex(rf"(?<![\w'])(?<!\w-){re.escape(case)}(?![-']?\w)")
            steps.append(normalizers.Replace(alone, " ".join(tokens)))
    tokenizer.normalizer = normalizers.Sequence(steps)
    return tokenizer


def _splitter(rules: Any, breaks: Sequence[str], whole: Sequence[str]) -> Any:
    """As spaCy does, take marks off each word's start and end, and then cut inside it. `whole` words stay."""
    searches = attrgetter("prefix_search", "suffix_search", "infix_finditer", "token_match", "url_match")
    prefix, suffix, infix, *uncut = (search and search.__self__.pattern for search in searches(rules))
    kept = f"^(?:{'|'.join(whole)})$"
    ends = [_cutting(kept, prefix), _cutting(kept, suffix)] * _MOST_AFFIXES
    inside = _cutting(kept, *(f"^(?={pattern}).*" for pattern in uncut if pattern), infix)
    return pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), *map(_cutting, breaks), *ends, inside])


def _cutting(*patterns: str | None) -> Any:
    """Make a token of each match of these Python patterns, which Hugging Face writes a little differently."""
    pattern = re.sub(r"\(\?i?u\)", "", "|".join(filter(None, patterns)))
    return pre_tokenizers.Split(Regex(re.sub(r"\\U([0-9A-Fa-f]{8})", r"\\x{\1}", pattern)), "isolated")


def _pieces(pre_tokenizer: Any, text: str) -> list[str]:
    return [piece for piece, _ in pre_tokenizer.pre_tokenize_str(text)]
