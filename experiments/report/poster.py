"""What Frank et al.'s poster reports, and the tables that set ours beside it."""

from collections.abc import Sequence

from experiments.analysis.tidy import Row, grouped, mean_and_sd, where
from experiments.report.page import Table
from experiments.report.sections import Tables

_LENGTHS = (4, 5, 6, 7, 8)
POSTER_EXACT = {
    f"{cue}-{length}": percent / 100
    for cue, row in {"IDENT": (100, 99.8, 100, 99.3, 98.2), "TRANS": (100, 99.8, 99.9, 99.3, 97.1)}.items()
    for length, percent in zip(_LENGTHS, row, strict=True)
}
_POSTER_ITEMS = dict(zip(map(str, _LENGTHS), (1, 604, 4962, 7870, 8599), strict=True))
_POSTER_WORDS = {"declaratives": "correct", "questions": "correct", "withheld": "fails"}
SET_NAMES = {
    "declaratives": "unseen declaratives",
    "questions": "unseen questions of trained types",
    "withheld": "withheld questions",
    "withheld_declaratives": "declaratives of the same sentences",
    "withheld_given_declarative": "withheld, where the declarative is right",
}
_SEEDS_LISTED = 8

CHOICES = Table(
    "The poster gives the units, the batch, the initial weights, the numbers of examples and updates, and "
    "cross-entropy through time. These choices are ours.",
    ("choice", "the presets"),
    [
        ("activation and output", "tanh, and a softmax; the state starts at zero for each sequence"),
        ("optimiser", "Adam, or Muon for questions; cosine decay; the gradient's norm clipped at 1"),
        (
            "weights kept",
            "those of the epoch with the lowest validation loss, which has no withheld question",
        ),
        ("test items", "set aside by a hash before sampling, so that short ones are tested too"),
        ("grammar", "our rules over 31 of the poster's words, and sentences of at most 11 words"),
        ("word prediction", "all of its sizes"),
        ("the bigram objection", "our templates and word lists"),
    ],
    2,
)


def corpus_table(tables: Tables) -> Table | None:
    if not tables["corpus_statistics"]:
        return None
    ours = tables["corpus_statistics"][0]
    rows = [
        *([("input and output units", str(ours["units"]), "34")] if ours["units"] else []),
        ("sentences", f"{ours['sentences']:,}", "100,000"),
        ("mean length", f"{ours['mean_length']:.2f}", "5.54"),
        ("with a PP", f"{ours['with_pp']:.1%}", "about 15%"),
        ("with a relative clause", f"{ours['with_rc']:.1%}", "about 8%"),
        ("questions", f"{ours['questions']:.1%}", "half"),
        ("questions of the withheld type", f"{ours['withheld_type']:,}", "0"),
    ]
    return Table(
        "The training corpus, beside that of the poster's question task.", ("", "ours", "the poster"), rows
    )


def exact_table(tables: Tables) -> Table | None:
    sets = grouped(where(tables["exact"], level="set"), "set")
    if not sets:
        return None
    seeds = list(grouped(tables["exact"], "seed"))[:_SEEDS_LISTED]

    def poster(name: str) -> str:
        if name in POSTER_EXACT:
            return f"{100 * POSTER_EXACT[name]:.1f} (n = {_POSTER_ITEMS[name[-1]]:,})"
        return _POSTER_WORDS.get(name, "–")

    rows = [
        [
            SET_NAMES.get(name, name),
            item_count(own),
            mean_and_sd(own, "accuracy", 2),
            *(mean_and_sd(where(own, seed=seed), "accuracy", 2) for seed in seeds),
            poster(name),
        ]
        for name, own in sorted(sets.items(), key=lambda entry: entry[0] * (entry[0] in POSTER_EXACT))
    ]
    header = ["test set", "items", "mean % (SD)", *(f"seed {seed}" for seed in seeds), "the poster"]
    return Table("Exact match: the whole answer and its end mark are right.", header, rows)


def fronting_table(tables: Tables) -> Table | None:
    rows = [
        [SET_NAMES.get(name, name), item_count(own), mean_and_sd(own, "main"), mean_and_sd(own, "first")]
        for name, own in grouped(tables["fronting"], "set").items()
    ]
    caption = "Which auxiliary the output starts with, where the main one and the first one differ."
    return Table(caption, ("test set", "items", "main % (SD)", "first % (SD)"), rows) if rows else None


def item_count(rows: Sequence[Row]) -> str:
    fewest, most = (end(row["items"] for row in rows) for end in (min, max))
    return f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
