"""The report's section on when words are learned."""

from experiments.analysis.summary import number, p_value
from experiments.analysis.tidy import grouped
from experiments.report.page import Block, Section, Table
from experiments.report.poster import item_count
from experiments.report.sections import Show, Tables

_TITLE = "When words are learned"


def acquisition_section(tables: Tables, show: Show) -> Section:
    seeds = grouped(tables["acquisition"], "seed")
    if not seeds:
        return Section(_TITLE, [])
    fitted = item_count([{"items": sum(row["step"] is not None for row in rows)} for rows in seeds.values()])
    agreements = [
        [
            str(row["seed"]),
            str(row["words"]),
            *(number(row[name]) for name in ("model_frequency_r", "children_frequency_r", "r")),
            p_value(row["p"]),
            number(row["partial_r"]),
            p_value(row["partial_p"]),
        ]
        for row in tables["acquisition_agreement"]
    ]
    header = (
        "seed",
        "words",
        "model and frequency",
        "children and frequency",
        "model and children",
        "p",
        "beyond frequency",
        "p",
    )
    blocks: list[Block] = [
        "A word is learned at the step where a sigmoid, fitted to its held-out surprisal, falls halfway "
        f"from chance to its lowest value. Of {len(tables['acquisition']) // len(seeds):,} words that are "
        f"held out three times or more, {fitted} have such a step. The others are missing.",
        show(
            "word_curves",
            "Some words, from common to rare. Dotted lines are their steps, and the dashed line is chance.",
        ),
        Table(
            "Pearson's r between log steps, log frequency, and the age at which half of Wordbank's "
            "children say the word. The last is the partial correlation, given log frequency.",
            header,
            agreements,
        )
        if agreements
        else None,
        show("acquisition", "Each word, at the geometric mean of its seeds' steps."),
    ]
    return Section(_TITLE, blocks)
