"""Someone else's model as an ensemble of one row: a Hugging Face model, or a user's scoring function."""

import json
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from itertools import chain, compress, groupby
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxchild.errors import InputError, first_line
from jaxchild.evaluation.scoring import checked_losses
from jaxchild.files import file_checksum
from jaxchild.models.contract import CausalModel, LanguageModel, Model, Objective
from jaxchild.scoring.cache import ScoreCache, digest
from jaxchild.scoring.ensemble import Ensemble, RegionLosses, Sentence, progress_bar, refuse_one_text

HF_PREFIX = "hf:"
_EXAMPLE = "hf:distilbert/distilgpt2"
# A model's settings, tokenizer and weights. Code and pickles are never downloaded.
_FILES = ("*.json", "*.txt", "*.model", "*.codes", "model*.safetensors")
_OWN_CODE = (
    "needs code of its own, which jaxchild never runs. If you trust it, compare it as a scoring function."
)
_LANGUAGE_MODEL = "Give a causal or a masked language model."
_LOGITS_AT_ONCE = 2**25
# What a writer puts straight after a word, with no space.
_CLOSING = re.compile(r"[.,;:?!)\]]+(\s|$)|(n['’]t|['’](s|d|m|ll|re|ve))\b")

Losses = Float[np.ndarray, " token"]


def open_model(
    given: str | Callable[[list[str]], Any], name: str | None = None, cache: Path | None = None
) -> Ensemble:
    """Open someone else's language model, to be scored on the same sentences as ours.

    Args:
        given: `hf:` and the name or folder of a causal or masked Hugging Face model. Or a function that takes
            a list of sentences as they were written, and returns for each either its summed loss in nats, or
            a list with the loss of each of its words, as spaces divide them. Regions need the second form.
        name: what tables call it. By default, the model's, folder's or function's own name.
        cache: a folder in which to keep a Hugging Face model's scores for next time.

    Example:
        >>> open_model("hf:distilbert/distilgpt2").sentence_losses(["The dogs bark."])
    """
    if callable(given):
        return ScoringFunction(given, name)
    if not isinstance(given, str) or not given.startswith(HF_PREFIX) or given == HF_PREFIX:
        raise InputError(f"{given!r} names no model. Give a function, or text such as {_EXAMPLE}.")
    return HuggingFaceModel(given.removeprefix(HF_PREFIX), name, cache)


class _OtherModel(Ensemble):
    def is_a(self, kind: type[Model]) -> bool:
        return issubclass(CausalModel if self.objective is Objective.CAUSAL else LanguageModel, kind)

    def sentence_losses(self, sentences: Sequence[Sentence]) -> Float[np.ndarray, "row sentence"]:
        refuse_one_text(sentences)
        texts = [each if isinstance(each, str) else " ".join(each) for each in sentences]
        totals = [math.fsum(losses.ravel()) for losses in self._losses(texts)]
        return checked_losses(totals, [(text,) for text in texts])[None]

    def _losses(self, texts: list[str]) -> list[Losses]:
        raise NotImplementedError


class ScoringFunction(_OtherModel):
    """A user's function. It is asked about each distinct sentence once, and nothing is stored on disk."""

    objective = Objective.CAUSAL

    def __init__(self, function: Callable[[list[str]], Any], name: str | None) -> None:
        self.name = name or str(getattr(function, "__name__", type(function).__name__))
        self._function = function
        self._answers: dict[str, np.ndarray] = {}

    def region_losses(self, sentences: Sequence[Sequence[str]]) -> RegionLosses:
        # A space goes before punctuation too, or a region that is only a comma would have no word.
        losses = self._losses([" ".join(" ".join(regions).split()) for regions in sentences])
        if any(each.ndim == 0 for each in losses):
            raise InputError(
                f"'{self.name}' gives one loss for a whole sentence, and regions need one for each word. "
                "Return a list of losses for each sentence."
            )
        ends = [np.cumsum([len(text.split()) for text in regions]) for regions in sentences]
        return [[np.split(own, own_ends[:-1]) for own, own_ends in zip(losses, ends, strict=True)]]

    def _losses(self, texts: list[str]) -> list[Losses]:
        if new := [text for text in dict.fromkeys(texts) if text not in self._answers]:
            answers = self._function(list(new))
            answers = list(answers) if np.iterable(answers) else [answers]
            if len(answers) != len(new):
                raise InputError(
                    f"'{self.name}' gave {len(answers)} answers for {len(new)} sentences. Return one each."
                )
            self._answers |= {text: self._checked(text, own) for text, own in zip(new, answers, strict=True)}
        return [self._answers[text] for text in texts]

    def _checked(self, text: str, answer: Any) -> np.ndarray:
        words = len(text.split())
        try:
            losses = np.array(answer.tolist() if hasattr(answer, "tolist") else answer, np.float64)
        except (TypeError, ValueError):
            losses = np.array(np.nan)
        if losses.shape not in ((), (words,)) or not np.isfinite(losses).all():
            raise InputError(
                f"'{self.name}' gave {answer!r:.80} for '{text}'. Return one finite loss, or a list with one "
                f"for each of its {words} words."
            )
        if losses.min(initial=0) < -1e-3:
            raise InputError(
                f"'{self.name}' gave a negative number for '{text}'. Return losses, which are minus the log "
                "probabilities."
            )
        return losses


class HuggingFaceModel(_OtherModel):
    """A model of the Transformers library, scored by minicons (Misra 2022) in float32 on the CPU.

    A causal model reads a start mark first, so that the first word is scored too. A masked model predicts
    each token with the rest of its word hidden as well (Kauf and Ivanova 2023). No end mark is scored.
    """

    def __init__(self, source: str, name: str | None, cache: Path | None) -> None:
        self._source = HF_PREFIX + source
        if not all(map(find_spec, ("torch", "transformers", "minicons"))):
            raise self._refusal("needs the hf extra. In the jaxchild folder, run: pip install '.[hf]'")
        folder = Path(source).expanduser()
        self.name = name or (folder.resolve().name if folder.is_dir() else source)
        folder = folder if folder.is_dir() else self._download(source)
        try:
            self._scorer = self._load(folder)
        except InputError:
            raise
        except Exception as error:  # Transformers and its tokenizers raise many kinds, and bare ones.
            raise self._refusal(
                f"could not be loaded ({first_line(error)}). Check that its files are whole, or "
                "update Transformers: pip install -U transformers"
            ) from None
        files = sorted({path for pattern in _FILES for path in folder.glob(pattern) if path.is_file()})
        self.fingerprint = digest({path.name: file_checksum(path) for path in files})
        self._cache = cache and ScoreCache(Path(cache), lambda _: self.fingerprint)

    def region_losses(self, sentences: Sequence[Sequence[str]]) -> RegionLosses:
        joined = [_joined(regions) for regions in sentences]
        texts, found = [text for text, _ in joined], []
        tokenised = self._tokenised(texts)
        for (text, ends), tokens, losses in zip(joined, tokenised, self._losses(texts), strict=True):
            # A token belongs to the region of its first character that is not a space.
            spans = _unmarked(tokens.offsets, tokens)
            starts = [len(text) - len(text[start:].lstrip()) for start, _ in spans]
            region_of = np.searchsorted(ends, starts, side="right").clip(max=len(ends) - 1)
            found.append([losses[region_of == region] for region in range(len(ends))])
        return [found]

    def _losses(self, texts: list[str]) -> list[Losses]:
        # Texts with the same tokens are scored once, so that they tie exactly.
        tokenised = self._tokenised(texts)
        keys = [(tuple(each.ids), tuple(each.word_ids)) for each in tokenised]
        distinct = dict(sorted(zip(keys, tokenised, strict=True), key=lambda item: len(item[1])))
        self._check(texts, tokenised)
        request = digest(list(distinct))
        losses = self._cache.load(None, request) if self._cache else None
        if losses is None:
            losses = self._computed(list(distinct.values()))
            if self._cache:
                self._cache.store(None, request, losses)
        ends = np.cumsum([0, *(each.special_tokens_mask.count(0) for each in distinct.values())])
        by_key = dict(zip(distinct, np.split(losses, ends)[1:-1], strict=True))
        return [by_key[key] for key in keys]

    def _tokenised(self, texts: list[str]) -> list[Any]:
        """A masked model gets its own marks around the text. A causal one gets its start mark later."""
        marks = self.objective is Objective.MASKED
        return self._scorer.tokenizer(texts, add_special_tokens=marks).encodings if texts else []

    def _check(self, texts: list[str], tokenised: list[Any]) -> None:
        tokenizer, config = self._scorer.tokenizer, self._scorer.model.config
        positions = getattr(config, "max_position_embeddings", None) or math.inf
        longest = min(positions, tokenizer.model_max_length) - (self.objective is Objective.CAUSAL)
        ids = {text: tokens.ids for text, tokens in zip(texts, tokenised, strict=True)}
        if long := next((text for text in ids if len(ids[text]) > longest), None):
            raise self._refusal(
                f"takes {longest} tokens, and '{long:.60}...' has {len(ids[long])}. Shorten it."
            )
        # minicons would skip these marks, and every later loss would go to the wrong token.
        marks = {tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.pad_token_id}
        for text, tokens in zip(texts, tokenised, strict=True):
            if self.objective is Objective.MASKED and marks & set(_unmarked(tokens.ids, tokens)):
                raise self._refusal(f"cannot score the mark in '{text}'. Take it out.")
        if unknown := [text for text in ids if tokenizer.unk_token_id in ids[text]]:
            warnings.warn(
                f"{self.name} has no token for some of the text in {len(unknown):,} of {len(ids):,} "
                f"sentences, such as '{unknown[0]}'. It scores {tokenizer.unk_token} there.",
                stacklevel=2,
            )

    def _computed(self, tokenised: list[Any]) -> Losses:
        """Return all the sentences' losses end to end. A batch has one length, so nothing is padded."""
        score = self._causal_scores if self.objective is Objective.CAUSAL else self._masked_scores
        scores: list[float] = []
        with progress_bar(f"Scoring {self.name}", len(tokenised)) as advance:
            for length, group in groupby(tokenised, key=len):
                alike = list(group)
                size = max(1, _LOGITS_AT_ONCE // len(self._scorer.tokenizer) // (length + 1))
                for start in range(0, len(alike) if length else 0, size):
                    scores += score(alike[start : start + size], size)
                    advance(len(alike[start : start + size]))
        if not np.isfinite(scores).all():
            raise self._refusal("gave a loss that is not finite. Check its weights.")
        return -np.array(scores, np.float64)

    def _causal_scores(self, sentences: list[Any], _: int) -> Iterator[float]:
        import torch
        from transformers import BatchEncoding

        ids = torch.tensor([[self._scorer.tokenizer.bos_token_id, *each.ids] for each in sentences])
        batch = BatchEncoding({"input_ids": ids, "attention_mask": torch.ones_like(ids)})
        return chain(*self._scorer.compute_stats(self._scorer.prepare_text(batch)))

    def _masked_scores(self, sentences: list[Any], rows_at_once: int) -> Iterator[float]:
        from transformers import BatchEncoding

        ids = np.array([each.ids for each in sentences])
        batch = BatchEncoding({"input_ids": ids, "attention_mask": np.ones_like(ids)}, sentences)
        prepared = self._scorer.prepare_text(batch, PLL_metric="within_word_l2r")
        # minicons copies a sentence once for each token, and a long one's copies would not fit at once.
        copies = [
            [tensor[row : row + 1] for tensor in tensors]
            for sentence, tensors in zip(sentences, prepared, strict=True)
            for row, position in enumerate(tensors[3].tolist())
            if not sentence.special_tokens_mask[position]
        ]
        for start in range(0, len(copies), rows_at_once):
            yield from chain(*self._scorer.compute_stats(copies[start : start + rows_at_once]))

    def _download(self, name: str) -> Path:
        from huggingface_hub import snapshot_download

        try:
            return Path(snapshot_download(name, allow_patterns=list(_FILES), ignore_patterns=["*/*"]))
        except Exception as error:  # The hub's errors share no base class with its HTTP client's.
            raise self._refusal(
                f"is no folder, and could not be fetched from Hugging Face ({first_line(error)}). Check the "
                f"name, such as {_EXAMPLE}, and the connection. A gated model needs `hf auth login`."
            ) from None

    def _load(self, folder: Path) -> Any:
        import torch
        import transformers as hf
        from minicons.scorer import IncrementalLMScorer, MaskedLMScorer

        if not (folder / "config.json").is_file():
            raise self._refusal("has no config.json. Give a folder that `save_pretrained` wrote.")
        described = hf.PretrainedConfig.get_config_dict(folder)[0]
        has_code = "auto_map" in described
        # Transformers fetches code for some kinds of quantisation.
        is_quantised = described.get("quantization_config")
        if is_quantised or (has_code and described.get("model_type") not in hf.CONFIG_MAPPING):
            raise self._refusal(_OWN_CODE)
        if not _has_only_safetensors(folder, described):
            raise self._refusal(
                "does not keep all its weights in model.safetensors. Pickled weights can run code, so no "
                "others are read. If you trust them, load the model in Python and `save_pretrained` it."
            )
        safe = {"trust_remote_code": False, "local_files_only": True}
        config = hf.AutoConfig.from_pretrained(folder, **safe)
        is_masked = type(config) in hf.MODEL_FOR_MASKED_LM_MAPPING and not described.get("is_decoder")
        if config.is_encoder_decoder or not (is_masked or type(config) in hf.MODEL_FOR_CAUSAL_LM_MAPPING):
            raise self._refusal(f"is a {config.model_type} model. {_LANGUAGE_MODEL}")
        # Either of these may name code to fetch from the hub.
        config._attn_implementation = config._experts_implementation = None
        model, loading = (hf.AutoModelForMaskedLM if is_masked else hf.AutoModelForCausalLM).from_pretrained(
            folder, config=config, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **safe
        )
        # Transformers would fill in missing weights at random, and drop those of layers that it lacks.
        if missing := loading["missing_keys"]:
            raise self._refusal(f"lacks weights that it needs, such as {min(missing)}. {_LANGUAGE_MODEL}")
        if has_code and loading["unexpected_keys"]:
            raise self._refusal(_OWN_CODE)
        # Some models that Transformers lists as causal, such as XLNet, read both ways, and the reverse.
        with torch.no_grad():
            first, second = model.eval()(torch.tensor([[4, 5, 6], [4, 5, 7]])).logits[:, 1].log_softmax(-1)
        change = (first - second).abs().max()
        if (change == 0) if is_masked else (change > 1e-3):
            raise self._refusal(f"does not read in the direction that its type declares. {_LANGUAGE_MODEL}")
        self.objective = Objective.MASKED if is_masked else Objective.CAUSAL
        tokenizer = self._prepared(hf.AutoTokenizer.from_pretrained(folder, **safe))
        return (MaskedLMScorer if is_masked else IncrementalLMScorer)(model, tokenizer=tokenizer)

    def _prepared(self, tokenizer: Any) -> Any:
        """Check the tokenizer, and give it the marks that minicons needs."""
        # Without its files, Transformers makes a tokenizer that has only the marks.
        if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_ids):
            raise self._refusal("has no tokenizer that gives offsets. Add its tokenizer.json.")
        if self.objective is Objective.CAUSAL:
            # Models without a start mark were trained on texts with an end mark between them.
            tokenizer.bos_token = tokenizer.bos_token or tokenizer.cls_token or tokenizer.eos_token
            # Nothing is padded, but minicons would add a word to a model that has no padding.
            tokenizer.pad_token = tokenizer.pad_token or tokenizer.bos_token
        needed = "mask_token" if self.objective is Objective.MASKED else "bos_token"
        if getattr(tokenizer, needed) is None:
            raise self._refusal(f"has no {needed}. Name one in its tokenizer_config.json.")
        return tokenizer

    def _refusal(self, reason: str) -> InputError:
        return InputError(f"{self._source} {reason}")


def _unmarked(by_token: Sequence[Any], tokenised: Any) -> list[Any]:
    """Leave out the entries of the marks that the tokenizer put around the text."""
    return list(compress(by_token, np.logical_not(tokenised.special_tokens_mask)))


def _has_only_safetensors(folder: Path, config: dict[str, Any]) -> bool:
    """A config, an index or an adapter can point Transformers to any file, whatever it is asked to read."""
    safe, named = {path.name for path in folder.glob("model*.safetensors")}, set()
    if (index := folder / "model.safetensors.index.json").exists():
        named = set(json.loads(index.read_bytes())["weight_map"].values())
    points_elsewhere = config.get("transformers_weights") or (folder / "adapter_config.json").exists()
    return bool(safe) and named <= safe and not points_elsewhere


def _joined(regions: Sequence[str]) -> tuple[str, list[int]]:
    """Return the regions as one sentence, spaced as a writer would, and where each of them ends."""
    text, ends = "", []
    for region in map(str.strip, regions):
        needs_space = text and region and not _CLOSING.match(region)
        text += f" {region}" if needs_space else region
        ends.append(len(text))
    return text, ends
