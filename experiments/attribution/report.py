"""What an attribution tells its reader: a few sentences, a figure and the tables behind them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from experiments.attribution.findings import CONFIRMING_SEEDS, FRESH_HALVES, SEEDS_PER_FRESH_HALF
from experiments.attribution.models import Learners
from experiments.attribution.question import ALL
from experiments.results.figures import CHANCE, GREY, ORANGE, Figure, Look, add_legend, panels
from experiments.results.folder import DerivedFolder
from experiments.results.page import (
    Lead,
    Notice,
    Plot,
    Point,
    Section,
    Table,
    draw_plots,
    with_pictures,
    write_page,
)
from experiments.results.tables import Row, Rows, grouped
from experiments.results.wording import (
    Notices,
    capitalised,
    counted,
    interval,
    joined,
    listed,
    number,
    p_value,
    plain,
)
from jaxchild.data.corpus import SYNTHETIC_NOTICE, corpus_label
from jaxchild.runs.folder import REPORT

_Tables = Mapping[str, Sequence[Row]]
_MOST_SHOWN, _MOST_NAMED, _MOST_TICKS = 3, 5, 30
_FITS = {"mean_fit": "their mean", "mean_word_counts": "its word counts", "fit": "single items"}
_FITS |= {"word_counts": "their word counts", "gain": "gap"}
_METHOD = (
    "A coin decided whether each model heard each group. A pair's score is its margin: the log-probability "
    "of the grammatical sentence minus its twin's. A word's is its mean log-probability in held-out speech. "
    "Effects are least-squares slopes. Their intervals cover seeds and halves, for these test items only, "
    "and Holm's method corrects all their p values together. From eight groups on, each p is the larger of "
    "two: against no effect, and against the median effect of as many utterances, since any speech takes "
    "steps away from the rest. The fit is the mean, over items, of Spearman's "
    f"correlation between a ridge regression's predictions and the scores on {FRESH_HALVES} fresh halves, "
    f"each trained from the same {SEEDS_PER_FRESH_HALF} new seeds. The baseline is each half's unigram, and "
    "intervals are jackknifed over halves. A group is called a cause if its corrected p is under 0.05, and "
    "both its paradigm and its suite have a good fit: reliably above 0, and above the baseline's. For the "
    "items' mean, each of up to 100 models is predicted from the others. That fit counts too, if it is "
    "reliably above the baseline's. To confirm a cause, "
    f"{CONFIRMING_SEEDS} new seeds heard all but the top groups, or all but as much of random other groups."
)
_LIMITS = (
    "This is about one model and these recordings, and not about the child. Effects need not add: two groups "
    "that each suffice both look half as strong. More --models, or longer training, improve the fit."
)
_QUOTED = (
    "The top groups' utterances that share most with the test items, ranked by words and not by retraining."
)


class AttributionReport:
    """`design` says what is trained. `changes` are the user's settings."""

    def __init__(self, learners: Learners, models: int, changes: Mapping[str, Any]) -> None:
        corpus, name = learners.experiment.corpus, learners.experiment.config.name
        settings = learners.task.settings
        self._kind, self._notices = learners.groups.kind, learners.items.notices
        self._corpus, self._name = corpus_label(corpus.name, corpus.synthetic), name
        self._synthetic = [SYNTHETIC_NOTICE] if corpus.synthetic else []
        own = ", ".join([f"‘{name}’", *(f"{key} = {value}" for key, value in changes.items())])
        self.design = (
            f"Each of {models:,} models ({own}) hears a random half of the {len(learners.groups.names):,} "
            f"{self._kind}s of {self._corpus}. It takes {learners.steps:,} steps on a {settings.schedule} "
            f"schedule, and its weights are averaged over about the last {settings.average_steps:,}."
        )

    def write(self, tables: _Tables, folder: DerivedFolder) -> list[str]:
        """Write the tables, the figure and the page. Return the conclusions, and what else must be said."""
        with folder.tables() as writer:
            for name, rows in tables.items():
                writer.append(Rows.of(name, (row | {"corpus": self._corpus} for row in rows)))
        lead, causes = list(_fits(tables, self._kind)), list(_causes(tables))
        notices, figures, title = Notices(), folder.path / "figures", f"{self._name} on {self._corpus}"
        sections = self._sections(tables, joined(lead), causes)
        with notices.attempt("The report"):
            folder.files += draw_plots(sections, figures, title, notices)
            write_page(folder.new_file(REPORT), title, with_pictures(sections, figures, folder.files))
        return [*lead, *causes, *notices.skipped, *self._synthetic]

    def _sections(self, tables: _Tables, lead: str, text: Sequence[str]) -> list[Section]:
        kind, shown = self._kind, _clearest(tables)
        caption = f"The scores that depend on {kind}s most clearly. Each effect has its 95% interval."
        plot = Plot("attribution", f"which {kind}s taught this?", caption, partial(_draw, shown, kind))
        limits = Point("What limits this.", joined([_LIMITS, *self._notices]))
        causes = sorted((row for row in tables["attribution"] if row["is_cause"]), key=lambda row: row["p"])
        effects = [[_title(row), row["group"], *_test(row, "effect")] for row in causes]
        checks = [
            [_title(e), e["groups"], *_test(e, "difference"), _verdict(e)] for e in tables["confirmation"]
        ]
        fits = [
            [_title(e), f"{e['items']:,}", *(number(e[name]) for name in _FITS), _gain(e)]
            for e in tables["fit"]
        ]
        tested = ["nats", "95% interval", "corrected p"]
        blocks = [
            Table("The causes. attribution.csv has every effect.", ["score", kind, *tested], effects, 2),
            Table("Against a random removal.", ["score", "top groups", *tested, "verdict"], checks, 2),
            Table("The fit on other halves.", ["score", "items", *_FITS.values(), tested[1]], fits),
        ]
        said = [[_title(e), e["group"], e["utterance"]] for e in tables["utterances"] if _title(e) in shown]
        return [
            Section("Summary", [*map(Notice, self._synthetic), Lead(lead), plot, *text, self.design, limits]),
            Section("Effects and checks", blocks),
            Section("What was said", [Table(_QUOTED, ["score", kind, "utterance"], said, 3)]),
            Section("Methods", [joined([self.design, _METHOD])]),
        ]


def _fits(tables: _Tables, kind: str) -> Iterator[str]:
    """A sentence on each suite's fit, with the poor ones first."""
    suites = [own[0] for own in grouped(tables["fit"], lambda row: row["suite"]).values()]
    for row in sorted(suites, key=lambda row: row["beats_counts"]):
        fits, mean = (
            f"{row[e + 'fit']:.2f}, against {row[e + 'word_counts']:.2f} for word counts"
            for e in ("", "mean_")
        )
        start = f"For {row['suite']}, the fit on fresh halves is"
        if not row["beats_counts"]:
            poor = "no better than word counts" if row["gain"] <= 0 else "not reliably above 0"
            yield f"{start} {poor} ({fits}), so no {kind} is called a cause."
        elif row["gain"] > 0 and row["fit_low"] > 0:
            yield f"{start} {fits} (95% interval of the gap: {_gain(row)})."
        else:
            yield f"{start} {fits}. But for the items' mean it is {mean}."
    if any(row["beats_counts"] for row in suites):
        count = len({row["group"] for row in tables["attribution"] if row["is_cause"]})
        yield f"That finds {counted(count, kind + 's')} with a reliable effect."


def _causes(tables: _Tables) -> Iterator[str]:
    """A paragraph on each of the scores with the clearest causes."""
    checks = {_title(row): row for row in tables["confirmation"]}
    for title, rows in _clearest(tables).items():
        causes, sentences = sorted((row for row in rows if row["is_cause"]), key=lambda row: row["p"]), []
        for verb, own in grouped(causes, lambda row: "raises" if row["effect"] > 0 else "lowers").items():
            named = listed((f"{row['group']} ({row['effect']:+.2f} nats)" for row in own), _MOST_NAMED)
            sentences.append(f"Hearing {named} {verb} the score on ‘{title}’.")
        if check := checks.get(title):
            change = "{} nats (95% interval {})".format(*_test(check, "difference"))
            removal = f"removing {listed(check['groups'].split('; '))}, and not random others, changes it by"
            yield joined([*sentences, f"{capitalised(_verdict(check))}: {removal} {change}."])
        elif causes:
            yield joined([*sentences, "No removal has checked that."])


def _gain(fit: Row) -> str:
    return interval(fit["gain_low"], fit["gain_high"])


def _verdict(check: Row) -> str:
    return "confirmed" if check["is_confirmed"] else "not confirmed"


def _title(row: Row) -> str:
    return (
        row["suite"]
        if row["paradigm"] in (ALL, row["suite"])
        else f"{row['suite']}: {plain(row['paradigm'])}"
    )


def _test(row: Row, name: str) -> list[str]:
    return [f"{row[name]:+.2f}", interval(row["low"], row["high"]), p_value(row["p_holm"])]


def _clearest(tables: _Tables) -> dict[str, list[Row]]:
    """The effects on the few scores with the clearest causes, or else with the lowest p."""
    by_score = grouped(tables["attribution"], _title)
    ranked = sorted(
        by_score, key=lambda title: min((not row["is_cause"], row["p"]) for row in by_score[title])
    )
    return {title: by_score[title] for title in ranked[:_MOST_SHOWN]}


def _draw(shown: Mapping[str, Sequence[Row]], kind: str, figure: Figure) -> None:
    looks: dict[bool, Look] = {False: {"color": GREY, "marker": "o"}, True: {"color": ORANGE, "marker": "D"}}
    for axes, (title, rows) in zip(panels(figure, len(shown), 1.9, columns=1), shown.items(), strict=True):
        for place, row in enumerate(rows):
            look = looks[row["is_cause"]]
            axes.plot([place] * 2, [row["low"], row["high"]], color=look["color"], linewidth=0.8)
            axes.plot(place, row["effect"], markersize=3.5, **look)
        ticks = range(0, len(rows), -(-len(rows) // _MOST_TICKS))
        axes.set_xticks(ticks, [rows[at]["group"][:20] for at in ticks], rotation=45, ha="right", size=6.5)
        axes.axhline(0, **CHANCE)
        axes.set_title(title, loc="left")
        axes.set_ylabel("effect of hearing it (nats)")
    axes.set_xlabel(kind)
    add_legend(figure, {"called a cause": looks[True], "not called a cause": looks[False]})
