"""The SRN's data: generated from a rule or a grammar, or read from the user's files."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from data_pipelines.opening import open_corpus
from data_pipelines.srn.examples import holds_examples, read_examples
from data_pipelines.srn.reversal import reversal_corpus
from jaxchild.config import Config, load_config
from jaxchild.data.corpus import Corpus, is_corpus
from jaxchild.errors import InputError
from jaxchild.settings import GeneratedDataSettings


def generate_corpus(
    config: str, settings: Mapping[str, Any] | None = None, data: str | None = None
) -> Corpus:
    """Make the corpus of a preset that generates its own, for `jaxchild.train`.

    Args:
        config: such as `srn_questions`.
        settings: the changes that `train` will be given.
        data: a grammar or a folder of examples, in place of ours.

    Example:
        >>> jaxchild.train("srn_reversal", generate_corpus("srn_reversal"), out="runs/reversal")
    """
    resolved = load_config(config, settings)
    if not resolved.architecture.generates_data:
        raise InputError(f"{resolved.name} trains on transcripts, and generates none. Use open_corpus.")
    return srn_corpus(resolved, data)


def srn_corpus(config: Config, data: str | None) -> Corpus:
    """`data` is a grammar, a folder of examples, a prepared corpus or, for word prediction, transcripts."""
    settings, is_prediction = config.data, config.objective.predicts_next_word
    assert isinstance(settings, GeneratedDataSettings)
    if data is None and settings.task == "reversal":
        return reversal_corpus(settings.examples)
    if data is None or (settings.task == "questions" and data.lower().endswith((".pcfg", ".cfg"))):
        from data_pipelines.srn.grammar import read_grammar
        from data_pipelines.srn.questions import prediction_corpus, question_corpus

        path = Path(data or str(files(__package__) / "questions.pcfg"))
        return (prediction_corpus if is_prediction else question_corpus)(
            read_grammar(path), path.stem, settings
        )
    if is_corpus(Path(data)):
        return open_corpus(data)
    if settings.withheld_share:
        raise InputError(f"data.withheld_share applies to a grammar, and {data} is not one. Leave it out.")
    if is_prediction:
        return open_corpus(data)
    if not holds_examples(Path(data)):
        raise InputError(
            f"{data} is neither a grammar for srn_questions (.pcfg), nor a folder with NAME.train, NAME.dev "
            "and NAME.test. Each line of those has an input that ends in its cue, a tab, and the target."
        )
    return read_examples(Path(data))
