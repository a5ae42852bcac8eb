"""Tasks of inputs and targets: generated from a rule or a grammar, or read from the user's files."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from data_pipelines.opening import open_corpus
from data_pipelines.srn.examples import read_examples
from data_pipelines.srn.frank import prediction_corpus, question_corpus, reversal_corpus
from data_pipelines.srn.grammar import parse_grammar
from data_pipelines.srn.mccoy import mccoy_corpus
from jaxchild.config import Config, load_config
from jaxchild.data.corpus import Corpus, is_corpus
from jaxchild.data.text import read_text
from jaxchild.errors import InputError
from jaxchild.models.contract import CausalModel
from jaxchild.settings import GeneratedDataSettings, SyntaxTaskSettings

TASKS = ("questions", "tense")
_GRAMMARS = (".pcfg", ".cfg")


def generate_corpus(
    config: str, settings: Mapping[str, Any] | None = None, data: str | None = None
) -> Corpus:
    """Return the corpus that the preset `config`, such as `srn_questions`, generates for `jaxchild.train`.

    `settings` are the changes that `train` will be given. `data` is a grammar, or a table or folder of
    examples, in place of ours.

    Example:
        >>> jaxchild.train("srn_reversal", generate_corpus("srn_reversal"), out="runs/reversal")
    """
    resolved = load_config(config, settings)
    if not resolved.is_generated:
        raise InputError(f"{resolved.name} trains on transcripts, and generates none. Use open_corpus.")
    return srn_corpus(resolved, data)


def open_task(source: str | os.PathLike[str]) -> Corpus:
    """Return a corpus in which every utterance has a `target`. A causal language model can train on it too.

    `source` is `questions` or `tense` for McCoy et al.'s tasks, a table, a folder of examples, or a grammar.

    Example:
        >>> jaxchild.train("transformer", open_task("questions"), out="runs/questions")
    """
    name = os.fspath(source)
    config = load_config("encoder_decoder", {"data.task": name} if name in TASKS else {})
    return srn_corpus(config, None if name in TASKS else name)


def srn_corpus(config: Config, data: str | None) -> Corpus:
    """`data` is a grammar, examples, a prepared corpus or, for word prediction, transcripts."""
    settings, is_prediction = config.data, config.is_a(CausalModel)
    assert isinstance(settings, GeneratedDataSettings)
    syntax = settings if isinstance(settings, SyntaxTaskSettings) else None
    is_grammar = data is not None and settings.task == "questions" and data.lower().endswith(_GRAMMARS)
    withheld = syntax.withheld if syntax else SyntaxTaskSettings.withheld
    if withheld != SyntaxTaskSettings.withheld and not is_grammar and not (data and is_corpus(Path(data))):
        raise InputError("data.withheld names a phrase of your own grammar. Give the grammar as --data.")
    if data is None and syntax:
        return mccoy_corpus(syntax)
    if data is None and settings.task == "reversal":
        return reversal_corpus(settings.examples)
    if data is None or is_grammar:
        path = Path(data) if data else Path(__file__).with_name("questions.pcfg")
        grammar = parse_grammar(read_text(path), str(path))
        if is_prediction:
            return prediction_corpus(grammar, path.stem, settings)
        return question_corpus(grammar, path.stem, settings, withheld)
    if is_corpus(path := Path(data).expanduser()):
        return open_corpus(data)
    if settings.withheld_share:
        raise InputError(f"data.withheld_share applies to a grammar, and {data} is not one. Leave it out.")
    if is_prediction:
        return open_corpus(data)
    return read_examples(path, config.architecture.input_limit(config.model))
