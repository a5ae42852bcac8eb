"""Hugging Face models that are small enough to make in a test."""

import string

import pytest

POSITIONS = 128


def tiny_hf_model(folder, masked=False):
    """Save a random GPT-2, or BERT, in `folder`, and return it. A token is a character, so case matters."""
    pytest.importorskip("minicons", reason="needs the hf extra")
    import torch
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    torch.manual_seed(0)
    if masked:
        marks = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")}
        characters = string.ascii_letters + string.digits + string.punctuation
        words = [*marks.values(), *characters, *(f"##{each}" for each in characters)]
        tokenizer = Tokenizer(models.WordPiece({word: n for n, word in enumerate(words)}, unk_token="[UNK]"))
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
        config = transformers.BertConfig(
            vocab_size=len(words), max_position_embeddings=POSITIONS, initializer_range=0.5, **sizes
        )
        model = transformers.BertForMaskedLM(config)
    else:
        # Like some real tokenizers, it has neither a start mark nor padding, and pads on the left.
        marks = {"eos_token": "<|end|>", "padding_side": "left"}
        words = ["<|end|>", *sorted(pre_tokenizers.ByteLevel.alphabet()), "Ġt", "Ġb"]
        tokenizer = Tokenizer(models.BPE({word: n for n, word in enumerate(words)}, [("Ġ", "t"), ("Ġ", "b")]))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        sizes = {"n_embd": 8, "n_layer": 1, "n_head": 2, "n_positions": POSITIONS}
        config = transformers.GPT2Config(
            vocab_size=len(words), bos_token_id=0, eos_token_id=0, initializer_range=0.5, **sizes
        )
        model = transformers.GPT2LMHeadModel(config)
    model.save_pretrained(folder)
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **marks).save_pretrained(folder)
    return folder
