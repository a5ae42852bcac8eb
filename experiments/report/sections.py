"""The report's sections on a run's predictions: losses, clozes, minimal pairs, and other runs."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from data_pipelines import public_credit
from experiments.analysis.request import PAPER_SUFFIX, PUBLIC_SUITES
from experiments.analysis.summary import filler_text, number, p_value, paradigm_name
from experiments.analysis.tidy import Row, grouped, mean, mean_and_sd, where
from experiments.report.page import Block, Picture, Section, Table

Tables = Mapping[str, list[Row]]
Show = Callable[[str, str], Picture | None]
_SEEDS_SHOWN = 3
_FEW_PAIRS = 10


def showing(pictures: Mapping[str, Path]) -> Show:
    return lambda name, caption: Picture(caption, pictures[name]) if name in pictures else None


def losses_section(tables: Tables, show: Show) -> Section:
    models = list(grouped(tables["class_losses"], "model"))
    by_class = [
        [
            name,
            f"{rows[0]['tokens']:,}",
            *(mean_and_sd(where(rows, model=model), "loss", 2, 1) for model in models),
        ]
        for name, rows in grouped(tables["class_losses"], "word_class").items()
    ]
    blocks: list[Block] = [
        "Perplexity is exp(mean loss) over the held-out words, without the marks for an utterance's start "
        "and end. It compares models only on one vocabulary and one split. The bigram's scores do not sum "
        "to one.",
        show("curves", "Each seed's training. Its weights are those of its best validation epoch."),
        Table(
            "Mean validation loss in nats, by each token's tag.", ["word class", "tokens", *models], by_class
        ),
        show("class_losses", "Validation loss by word class. Lower is better. Ticks are single seeds."),
    ]
    return Section("Learning and loss", blocks)


def cloze_section(tables: Tables) -> Section:
    blocks: list[Block] = []
    if tables["cloze"]:
        fillers = {name: len(rows) for name, rows in grouped(tables["cloze_fillers"], "word_class").items()}
        rows = [
            [
                name,
                model,
                f"{own[0]['clozes']:,}",
                f"{own[0]['noun_clozes']:,}",
                *accuracy_cells(own),
                mean_and_sd(own[:1], "majority"),
            ]
            for (name, model), own in sorted(
                grouped(tables["cloze"], "set", "model").items(), key=lambda entry: entry[0][0]
            )
        ]
        header = ["set", "model", "clozes", "of them nouns", "accuracy % (SD)", "95% interval", "majority %"]
        blocks += [
            "A noun or a verb is blanked in a validation utterance that training lacks. Each of "
            f"{fillers['noun']:,} nouns and {fillers['verb']:,} verbs is tried in its place, and the model "
            "answers with the class whose words make the utterance more probable in all. The robustness "
            "set leaves out forms of be and do, and other atypical words. Majority always gives the "
            "commoner class.",
            "A masked model is scored by its prediction at the blank."
            if where(tables["cloze"], scored_by="blank")
            else None,
            Table("Noun or verb? The interval is over clozes, averaged over seeds.", header, rows, 2),
        ]
    predictions = [
        [
            cloze,
            ranked[0]["word"] or "–",
            among,
            str(seed),
            *map(filler_text, ranked),
            *[""] * (5 - len(ranked)),
        ]
        for (cloze, among), own in grouped(tables["top_fillers"], "cloze", "among").items()
        for seed, ranked in list(grouped(own, "seed").items())[:_SEEDS_SHOWN]
    ]
    if predictions:
        header = ["blank", "was", "tried", "seed", "1", "2", "3", "4", "5"]
        blocks.append(Table("The five likeliest fillers (the paper's Table 5).", header, predictions, 9))
    return Section("Cloze", blocks)


def pair_sections(tables: Tables, show: Show) -> list[Section]:
    return [_pair_section(suite, tables, show) for suite in tables["pair_suites"]]


def _pair_section(suite: Row, tables: Tables, show: Show) -> Section:
    name = suite["suite"]
    scores = where(tables["pair_accuracy"], suite=name)
    totals = [
        [model, *accuracy_cells(rows), _ties(rows)]
        for model, rows in grouped(where(scores, level="total"), "model").items()
    ]
    coverage = [
        [paradigm_name(row), f"{row['pairs']:,}", f"{row['kept']:,}"]
        for row in where(tables["pair_coverage"], suite=name)
    ]
    missing = ", ".join(row["word"] for row in where(tables["pair_unknown_words"], suite=name)[:12])
    thin = sum(0 < row["kept"] < _FEW_PAIRS for row in where(tables["pair_coverage"], suite=name))
    protocol = (
        "The paper's protocol: spaCy's tokens keep their case, so names are unknown words, and a tie is "
        "wrong."
        if name.endswith(PAPER_SUFFIX)
        else "Sentences are tokenised as the corpus was, and a tie counts half."
    )
    blocks: list[Block] = [
        f"A pair is right if its grammatical sentence has the lower loss; chance is 50%. {protocol} The "
        f"vocabulary has {suite['word_types_known']:,} of the suite's {suite['word_types']:,} words, which "
        f"keeps {suite['kept']:,} of {suite['pairs']:,} pairs, in {suite['paradigms_kept']} of "
        f"{suite['paradigms']} paradigms." + (f" Most often missing: {missing}." if missing else ""),
        f"Paradigms with under {_FEW_PAIRS} pairs weigh as much as any other. There are {thin}."
        if thin
        else None,
        public_credit(public) if (public := name.removesuffix(PAPER_SUFFIX)) in PUBLIC_SUITES else None,
        Table(
            "The mean of the paradigms that have pairs. The interval is over pairs, averaged over seeds.",
            ["model", "accuracy % (SD)", "95% interval", "ties"],
            totals,
        ),
        show(
            f"pairs-{name}",
            "Accuracy (the paper's Figure 16). Marks are means, ticks are single seeds, and lines are "
            "95% intervals over pairs. The dashed line is chance.",
        ),
        _level_table(scores, "phenomenon"),
        _level_table(scores, "paradigm"),
        Table(
            "Pairs inside the vocabulary (the paper's Table 6).",
            ["paradigm", "pairs", "kept"],
            coverage,
            folded=True,
        ),
    ]
    return Section(f"Minimal pairs: {name}", blocks)


def _level_table(scores: Sequence[Row], level: str) -> Table:
    models = list(grouped(scores, "model"))
    rows = []
    for members in grouped(where(scores, level=level), "phenomenon", "paradigm").values():
        first, own = members[0], where(members, model=models[0])
        others = (mean_and_sd(where(members, model=model), "accuracy") for model in models[1:])
        rows.append([paradigm_name(first), f"{first['pairs']:,}", *accuracy_cells(own), _ties(own), *others])
    header = [
        level,
        "pairs",
        f"{models[0]} % (SD)",
        "95% interval",
        "ties",
        *(f"{model} %" for model in models[1:]),
    ]
    return Table(f"By {level}. A dash means that it has no pairs.", header, rows, folded=True)


def comparison_section(tables: Tables, show: Show, title: str = "Other runs") -> Section:
    blocks: list[Block] = []
    for (model, reference), tests in grouped(tables["loss_differences"], "model", "reference").items():
        rows = [
            [
                test["word_class"],
                f"{test['types']:,}",
                number(test["difference"]),
                number(test["t"]),
                p_value(test["p"]),
            ]
            for test in tests
        ]
        caption = (
            f"The loss of {model} minus that of {reference}, for word types that occur twice or more in "
            f"validation (the paper's Table 7). Below zero, {model} predicts better. The t-tests are "
            "two-sided, over types, and do not cover the variation between seeds."
        )
        blocks.append(Table(caption, ["word class", "types", "mean difference", "t", "p"], rows))
        blocks.append(
            show(
                f"differences-{model}-{reference}",
                "Each type's difference, averaged over occurrences and seeds.",
            )
        )
    if tables["rsa"]:
        columns = ("between", "within_first", "within_second", "ceiling")
        rows = [
            [
                row["reference"],
                row["set"].replace("_", " "),
                str(row["words"]),
                *(number(row[name]) for name in columns),
            ]
            for row in tables["rsa"]
        ]
        caption = (
            "Representational similarity: Pearson's r between cosine matrices. The ceiling is the "
            "geometric mean of the agreement among each run's own seeds, so it needs two seeds of each."
        )
        header = [
            "other run",
            "word set",
            "words",
            "between runs",
            "among these seeds",
            "among its seeds",
            "ceiling",
        ]
        blocks.append(Table(caption, header, rows, 2))
    return Section(title, blocks)


def accuracy_cells(rows: Sequence[Row]) -> list[str]:
    if rows[0]["accuracy"] is None:
        return ["–", "–"]
    return [mean_and_sd(rows, "accuracy"), f"{100 * mean(rows, 'low'):.1f} to {100 * mean(rows, 'high'):.1f}"]


def _ties(rows: Sequence[Row]) -> str:
    fewest, most = min(row["ties"] for row in rows), max(row["ties"] for row in rows)
    return f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
