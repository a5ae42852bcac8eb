"""`jaxchild pairs`: write a corpus's own agreement pairs as a table."""

import os
from collections import Counter
from pathlib import Path

from data_pipelines import open_corpus
from experiments.results.tables import Rows, TableWriter, columns_of
from jaxchild.commands import check_output_file
from jaxchild.data.corpus import Corpus
from jaxchild.errors import InputError
from jaxchild.evaluation.agreement import agreement_pairs
from jaxchild.evaluation.suites import Suite


def pairs(
    corpus: str | os.PathLike[str] | Corpus,
    out: Path | str | None = None,
    *,
    overwrite: bool = False,
    quiet: bool = True,
) -> Suite:
    """Make balanced agreement pairs from a corpus's held-out utterances, for --pairs.

    The sentences are held out only from models that were trained on this corpus, with this split.

    Args:
        corpus: A prepared corpus with morphology, or transcripts.
        out: A new .csv file.
        overwrite: Replace that file.
        quiet: Whether to print nothing.

    Returns:
        The pairs, with each one's session and swapped word in `columns`.

    Example:
        >>> suite = api.pairs("corpora/sarah", "sarah-pairs.csv")
        >>> api.evaluate("runs/lstm-Sarah", pairs=["sarah-pairs.csv"])
    """
    path = None if out is None else Path(out).expanduser()
    check_output_file("--out", path)
    if path and path.suffix != ".csv":
        raise InputError(f"--out needs a file whose name ends in .csv, not {path}.")
    if path and os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} exists. Choose another --out, or pass --overwrite.")
    suite = agreement_pairs(corpus if isinstance(corpus, Corpus) else open_corpus(corpus))
    if path:
        with TableWriter(path.parent) as writer:
            writer.append(Rows(path.stem, **columns_of(suite.pairs), **suite.columns))
    if not quiet:
        for paradigm, count in Counter(pair.paradigm for pair in suite.pairs).items():
            print(f"{paradigm}: {count:,} pairs")
        print("Parses have errors, so read a sample. The pairs quote the transcripts, and are as private.")
        if path:
            print(f"Saved in {path}. Give it as --pairs to models trained on this corpus and split.")
    return suite
