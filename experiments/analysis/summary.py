"""The headline figures, which the terminal and the report both open with."""

from collections.abc import Mapping

from experiments.analysis.findings import Findings
from experiments.analysis.tidy import Row, grouped, mean, mean_and_sd, where

_SPLITS = {"val": "validation", "test": "test"}


def headline(findings: Findings) -> tuple[list[str], list[list[str]]]:
    """A header, and rows with a column for each model: the mean over seeds and, in brackets, the SD."""
    tables = findings.tables
    models = grouped(where(tables["perplexity"], split="val"), "model")

    def line(title: str, rows: list[Row], column: str, digits: int = 1, scale: float = 100) -> list[str]:
        return [title, *(mean_and_sd(where(rows, model=model), column, digits, scale) for model in models)]

    lines = [["seeds", *("–" if rows[0]["seed"] is None else str(len(rows)) for rows in models.values())]]
    for (measure, split), rows in grouped(tables["perplexity"], "measure", "split").items():
        lines.append(line(f"{_SPLITS[split]} {measure}", rows, "value", 2, 1))
    for name, rows in grouped(tables["cloze"], "set").items():
        title = "cloze %" if name == "all" else "robust %"
        lines.append(
            line(
                f"{title}, {rows[0]['clozes']:,} clozes (majority {100 * rows[0]['majority']:.1f})",
                rows,
                "accuracy",
            )
        )
    for suite, rows in grouped(where(tables["pair_accuracy"], level="total"), "suite").items():
        lines.append(line(f"{suite} %, {rows[0]['pairs']:,} pairs", rows, "accuracy"))
    for kind, rows in grouped(tables["objection"], "kind").items():
        lines.append(
            line(f"{kind.replace('_', ' ')} questions %, {rows[0]['pairs']} pairs", rows, "accuracy")
        )
    for point, rows in grouped(tables["auxiliary_expected"], "point").items():
        lines.append(line(f"auxiliary expected %, {point.replace('_', ' ')}", rows, "probability"))
    if rows := tables["acquisition_agreement"]:
        lines.append(line("r with children's ages of acquisition", rows, "r", 2, 1))
        lines.append(line("the same beyond log frequency", rows, "partial_r", 2, 1))
    for name, rows in grouped(tables["cluster_scores"], "set").items():
        title = f"clusters, {name.replace('_', ' ')} (shuffled {mean(rows, 'shuffled_mean'):.3f})"
        lines.append(line(title, rows, "silhouette", 3, 1))
    return ["", *models], lines


def differences(tables: Mapping[str, list[Row]]) -> tuple[list[str], list[list[str]]]:
    """Table 7, with a column for each comparison."""
    comparisons = grouped(tables["loss_differences"], "model", "reference")

    def cell(tests: list[Row]) -> str:
        return f"{tests[0]['difference']:+.2f} (p {p_value(tests[0]['p'])})" if tests else "–"

    lines = [
        [name, *(cell(where(tests, word_class=name)) for tests in comparisons.values())]
        for name in grouped(tables["loss_differences"], "word_class")
    ]
    return ["", *(f"{model} - {reference}" for model, reference in comparisons)], lines


def number(value: float | None, digits: int = 2) -> str:
    return "–" if value is None else f"{value:.{digits}f}"


def p_value(value: float | None) -> str:
    return "< 0.001" if value is not None and value < 0.001 else number(value, 3)


def filler_text(row: Row) -> str:
    return f"{row['filler']} {100 * row['probability']:.1f}%"


def paradigm_name(row: Row) -> str:
    """The title of a row about a paradigm, a whole phenomenon or a whole suite."""
    phenomenon = row["phenomenon"] or "all"
    paradigm = row["paradigm"] or phenomenon
    name = paradigm if phenomenon == paradigm else f"{phenomenon}: {paradigm.removeprefix(phenomenon + '-')}"
    return name.replace("_", " ")
