"""The report's sections on transformations, word prediction and the bigram objection."""

from collections.abc import Sequence

from experiments.analysis.tidy import Row, grouped, mean, mean_and_sd, where
from experiments.report.page import Block, Section, Table
from experiments.report.poster import SET_NAMES, corpus_table, exact_table, fronting_table, item_count
from experiments.report.sections import Show, Tables, accuracy_cells
from jaxchild.evaluation.objection import TEMPLATES


def exact_section(tables: Tables, show: Show) -> Section:
    if not tables["exact"]:
        return Section("Exact match", [])
    has_repeats = any(
        every["items"] != once["items"]
        for every, once in zip(
            *(where(tables["exact"], level=level) for level in ("set", "distinct")), strict=True
        )
    )
    blocks: list[Block] = [
        corpus_table(tables),
        exact_table(tables),
        show("exact", "Exact match on each test set. Marks are means, and ticks are single seeds."),
        _breakdown(tables, "distinct", "Test items recur as often as they are drawn. Here each counts once.")
        if has_repeats
        else None,
        _breakdown(tables, "type", "By the kind of subject, or by cue."),
        show("exact_by_length", "Exact match by the input's length, for lengths with ten items or more."),
    ]
    return Section("Exact match", blocks)


def _breakdown(tables: Tables, level: str, caption: str) -> Table | None:
    rows = [
        [SET_NAMES.get(name, name), (kind or "all").replace("_", " "), item_count(own), *accuracy_cells(own)]
        for (name, kind), own in grouped(where(tables["exact"], level=level), "set", "type").items()
        if kind or level != "type"
    ]
    header = ("test set", "type", "items", "exact % (SD)", "95% interval")
    return Table(caption, header, rows, 2) if rows else None


def withheld_section(tables: Tables) -> Section:
    if not tables["examples"]:
        return Section("The withheld questions", [])
    first = tables["examples"][0]
    seeds = list(grouped(tables["examples"], "seed"))
    moves, errors = (where(tables[name], set=first["set"]) for name in ("moves", "errors"))
    blocks: list[Block] = [
        "These questions have a relative clause in the subject. Failure on them says something about the "
        "rule only where the network can copy the same sentence as a declarative. The poster reports that "
        "its networks write another type of sentence, which keeps a subsequence or the length.",
        fronting_table(tables),
        Table(
            "What was fronted and what was deleted, where the two auxiliaries differ. Main and main is "
            "right; first and first is the linear rule; other means that words were changed or lost.",
            ("fronted", "deleted", "% of items (SD)"),
            _shares(moves, seeds, "fronted", "deleted"),
            2,
        ),
        Table(
            "What the wrong outputs are. A subsequence has only the input's words, in their order.",
            ("by the grammar", "a subsequence", "the right length", "% of wrong outputs (SD)"),
            _shares(errors, seeds, "output_type", "keeps_subsequence", "keeps_length"),
            3,
        ),
        Table(
            f"The first items, as seed {first['seed']} answers them. outputs.csv has them all.",
            ("input", "right question", "output"),
            [
                [row["source"], row["target"], row["output"]]
                for row in where(tables["examples"], seed=first["seed"])
            ],
            3,
        ),
    ]
    return Section("The withheld questions", blocks)


def _shares(rows: Sequence[Row], seeds: Sequence[int], *columns: str) -> list[list[str]]:
    """A seed that has no row in a cell has a share of zero there."""
    words = {None: "–", 0: "no", 1: "yes"}
    cells = sorted(grouped(rows, *columns).items(), key=lambda cell: -sum(row["share"] for row in cell[1]))
    return [
        [
            *(words.get(value, str(value).replace("_", " ")) for value in key),
            mean_and_sd([*own, *[{"share": 0.0}] * (len(seeds) - len(own))], "share"),
        ]
        for key, own in cells
    ]


def prediction_section(tables: Tables, show: Show) -> Section:
    rows = [
        [point.replace("_", " "), f"{own[0]['items']:,}", mean_and_sd(own, "probability")]
        for point, own in grouped(tables["auxiliary_expected"], "point").items()
    ]
    blocks: list[Block] = [
        "Lewis and Elman's network, as the poster reports it, expects an auxiliary after the relative "
        "pronoun of a withheld question, and none at the end of its relative clause. The same subjects in "
        "declaratives, which were trained and allow an auxiliary at both points, give the standard to read "
        "that by.",
        corpus_table(tables),
        Table("The probability of an auxiliary as the next word.", ("where", "items", "% (SD)"), rows),
        show(
            "predicted_classes",
            "The class of the next word, averaged over seeds and over questions of this form.",
        ),
    ]
    return Section("Predictions along a withheld question", blocks if rows else [])


def objection_section(tables: Tables) -> Section:
    if not tables["objection"]:
        return Section("The bigram objection", [])
    models = list(grouped(tables["objection"], "model"))
    accuracies = [
        [TEMPLATES[kind], model, str(own[0]["pairs"]), *accuracy_cells(own)]
        for kind, rows in grouped(tables["objection"], "kind").items()
        for model, own in grouped(rows, "model").items()
    ]

    def cell(rows: Sequence[Row]) -> str:
        return f"{mean_and_sd(rows, 'margin', 2, 1)}; {100 * mean(rows, 'decides'):.0f}%" if rows else "–"

    parts = [
        [
            kind.replace("_", " "),
            good or "all other words",
            bad or "",
            *(cell(where(own, model=model)) for model in models),
        ]
        for (kind, good, bad), own in grouped(
            tables["objection_parts"], "kind", "grammatical_bigram", "ungrammatical_bigram"
        ).items()
    ]
    blocks: list[Block] = [
        "Each question is set against the one that fronts the first auxiliary: 'is the boy who is smoking "
        "crazy' against 'is the boy who smoking is crazy'. The objection is that one common bigram, 'who "
        "is', settles subject relatives, and that nothing so local settles object relatives.",
        Table(
            "How often the right question has the lower loss.",
            ("question", "model", "pairs", "accuracy % (SD)", "95% interval"),
            accuracies,
            2,
        ),
        Table(
            "Which bigram decides. Each cell has that word's mean margin for the right question in nats "
            "(SD), and the share of pairs in which it pushes hardest towards the outcome. A network also "
            "reads beyond the bigram.",
            ("kind", "right question", "wrong question", *models),
            parts,
            3,
        ),
    ]
    return Section("The bigram objection", blocks)
