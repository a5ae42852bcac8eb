"""A corpus's tokenizer in Hugging Face's format, which has patterns but no spaCy.

One pattern splits ordinary words, clitics and punctuation. Each word of the vocabulary and each of spaCy's
special cases is then put to both tokenizers, and wherever they differ, a rule makes up the difference.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

from jaxchild.data.tokenizer import CLITICS, TYPOGRAPHY, special_cases, tokenizer_for
from jaxchild.data.vocabulary import EOS, PAD, SOS, SPECIAL_WORDS, UNK
from jaxchild.runs.trained import TrainedModel

_MASK = "<mask>"
_LETTER = r"[\p{L}\p{N}\p{M}_]"


def tokenizer_files(model: TrainedModel, description: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the text of `tokenizer.json`, and the content of `tokenizer_config.json`."""
    is_masked = not model.objective.predicts_next_word
    words = [*model.vocabulary.words, *[_MASK] * is_masked]
    sos, eos = words[SOS], words[EOS]
    tokenizer = splitting_like(description, words[len(SPECIAL_WORDS) : len(model.vocabulary)])
    tokenizer.model = models.WordLevel({word: index for index, word in enumerate(words)}, words[UNK])
    tokenizer.add_special_tokens([*SPECIAL_WORDS, *[_MASK] * is_masked])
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
    config |= {"mask_token": _MASK, "cls_token": sos, "sep_token": eos} if is_masked else {}
    config |= {"model_max_length": model.network.max_length} if model.network.max_length else {}
    return tokenizer.to_str(pretty=True), config


def splitting_like(description: Mapping[str, Any], words: Iterable[str]) -> Tokenizer:
    """Return a tokenizer without a vocabulary, which splits text as the corpus's does."""
    tokenizer = Tokenizer(models.WordLevel({}, SPECIAL_WORDS[UNK]))
    if description["name"] == "whitespace":
        tokenizer.normalizer = normalizers.Lowercase()
        tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        return tokenizer
    language, split = description.get("language", "en"), tokenizer_for(description)
    cases = {*words, *(case.lower() for case in special_cases(language) if re.search(r"[^\W\d_]{2}", case))}
    wanted = {case: split(case) for case in sorted(cases)}
    pattern = _word_pattern(language, keeps_hyphens=description["name"] == "speech")
    plain = _matching(pattern)
    whole = {token for tokens in wanted.values() for token in tokens if _pieces(plain, token) != [token]}
    if whole:
        choices = "|".join(map(re.escape, sorted(whole, key=lambda token: (-len(token), token))))
        pattern = f"(?<!{_LETTER})(?:{choices})(?!{_LETTER})|{pattern}"
    tokenizer.pre_tokenizer = _matching(pattern)
    typography = [normalizers.Replace(chr(code), plain) for code, plain in TYPOGRAPHY.items()]
    dotted = (
        [normalizers.Replace("I", "ı"), normalizers.Replace("İ", "i")] if language in ("tr", "az") else []
    )
    respelled = [
        normalizers.Replace(Regex(rf"(?<![\w'])(?<!\w-){re.escape(case)}(?![-']?\w)"), " ".join(tokens))
        for case, tokens in wanted.items()
        if _pieces(tokenizer.pre_tokenizer, case) != tokens
    ]
    steps = [normalizers.NFC(), *typography, *dotted, normalizers.Lowercase(), *respelled]
    tokenizer.normalizer = normalizers.Sequence(steps)
    return tokenizer


def _word_pattern(language: str, keeps_hyphens: bool) -> str:
    clitic = f"(?:{'|'.join(CLITICS)})(?!{_LETTER})" if language == "en" else "(?!)"
    joiner = rf"[{'-' * (keeps_hyphens or language != 'en')}'](?={_LETTER})|(?<=\d)[.,:](?=\d)"
    elided = rf"{_LETTER}+'|" if language in ("fr", "it", "ca") else ""
    return rf"{clitic}|{elided}{_LETTER}(?:(?!{clitic})(?:{_LETTER}|{joiner}))*|\.{{2,}}|-{{2,}}|\S"


def _matching(pattern: str) -> Any:
    return pre_tokenizers.Split(Regex(pattern), "removed", invert=True)


def _pieces(pre_tokenizer: Any, text: str) -> list[str]:
    return [piece for piece, _ in pre_tokenizer.pre_tokenize_str(text)]
