"""What was found, in plain sentences, a figure and two tables. The page and the terminal both open with it.

The sentences need no library but NumPy and SciPy, so that a bare accelerator host can print them.
"""

import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from rich import table as rich_table
from rich.console import Console
from rich.text import Text

from experiments.results.figures import draw_summary
from experiments.results.findings import LEVEL, Contrast, Findings
from experiments.results.measures import BASELINE, FEWEST_ITEMS, OWN, SCALES, TO_BEAT, Measure, fault_counts
from experiments.results.page import Block, Notice, Plot, Point, Table, score_table
from experiments.results.wording import MISSING, as_sentence, capitalised, counted, joined, listed, p_value
from jaxchild.runs.results import BLOWN_UP

_MOST_GROUPS, _MOST_NAMED = 6, 3
_FEW_SEEDS = 5
_HEADING_WIDTH = 12
# By whether there is a test, and whether it favours our model, the other or neither.
_VERDICTS: dict[tuple[str, bool | None], str] = {
    ("tested", True): "beats {other} at {skills}",
    ("tested", False): "loses to {other} at {skills}",
    ("tested", None): "does not reliably differ from {other} at {skills}",
    ("untested", True): "does better than {other} at {skills}, though that cannot be tested",
    ("untested", False): "does worse than {other} at {skills}, though that cannot be tested",
    ("untested", None): "ties with {other} at {skills}",
}
_TRIGRAM = "The trigram baseline only counts runs of three words in the same speech."


class Summary:
    """The headline measures, in groups that each get a paragraph and a panel of the figure."""

    def __init__(
        self, findings: Findings, conclusions: Sequence[str] = (), limits: Sequence[str] = ()
    ) -> None:
        self.findings, self._conclusions, self._limits = findings, conclusions, limits
        self._own = [each for each in findings.measures if each.role == OWN]
        self._is_study = len({each.model for each in self._own}) > 1
        self._contrasts = [each for each in findings.contrasts if each.headline]
        self.groups = _groups(findings.measures)

    @property
    def lead(self) -> str:
        """Which model beat which, at what."""
        by_pair: dict[tuple[str, str], list[Contrast]] = {}
        for each in self._contrasts:
            by_pair.setdefault((each.ours.model, each.theirs.model), []).append(each)
        if len(by_pair) <= _MOST_NAMED:
            verdicts = [self._verdict_on_pair(contrasts) for contrasts in by_pair.values()]
        else:
            verdicts = [self._verdict_on_topic(group) for group in self.groups]
        return joined([*verdicts, self._against_chance(), *self._conclusions])

    @property
    def points(self) -> list[Point]:
        """A paragraph for each group: the scores, the differences and how sure they are, and the definition."""
        points, defined = [], set()
        for group in self.groups[:_MOST_GROUPS]:
            first, contrasts = group[0], self._contrasts_in(group)
            if len(contrasts) > _MOST_NAMED:
                contrasts = [each for each in contrasts if each.is_reliable][:_MOST_NAMED]
            text = joined(
                [self._scores(group), *(self._difference(each, len(contrasts) > 1) for each in contrasts)]
            )
            aside = "" if first.meaning in defined else first.meaning
            points.append(Point(as_sentence(first.topic), text, aside))
            defined.add(first.meaning)
        return points

    @property
    def limits(self) -> str:
        shown = [each for group in self.groups for each in group]
        seeds = max((each.estimate.seeds for each in self._own), default=0)
        if seeds == 1:
            few = "One seed cannot show how much training varies, so nothing is tested. Train more with --seeds."
        else:
            few = (
                f"With only {seeds} seeds, small differences can be missed." if 0 < seeds < _FEW_SEEDS else ""
            )
        faults: dict[str, dict[str, None]] = {}
        for each in shown or self._own:
            if each.faults:
                faults.setdefault(fault_counts(each.faults), {})[self._named(each)] = None
        of_seeds = (f"In {listed(models, 4)}, {counts}." for counts, models in faults.items())
        return joined([few, *of_seeds, *(each.limit for each in shown), *self._limits])

    def opening(self, introduction: str, figure_name: str, synthetic: str) -> list[Block]:
        """The first screen of a page. `synthetic` says so of any data that is made up."""
        has_baseline = any(each.role == TO_BEAT for group in self.groups for each in group)
        panels = [(_title(group), _named_rows(group)) for group in self.groups[:_MOST_GROUPS]]
        caption = "The main scores. A seed is one training run, from its own random start."
        return [
            Notice(synthetic) if synthetic else None,
            joined([introduction, self.lead, _TRIGRAM if has_baseline else ""]),
            Plot(figure_name, "main scores", caption, partial(draw_summary, groups=panels))
            if panels
            else None,
            *self.points,
            Point("What limits this.", self.limits) if self.limits else None,
        ]

    def tables(self, detect: float | None = None) -> Iterator[Table]:
        """Every score that has a name, and every contrast. `detect` adds the seeds that would find that much."""
        main = {each.metric for group in self.groups for each in group}
        named = [replace(each, part="") for each in self.findings.measures if each.metric]
        small = f" Scores on under {FEWEST_ITEMS} items are not among them."
        caption = "The main scores." + (small if any(each.is_small for each in named) else "")
        replicates = {"replicates": lambda each: each.replicates} if self._is_study else {}
        yield score_table(caption, [each for each in named if each.metric in main], "measure", replicates)
        yield _contrast_table("The main contrasts.", self._contrasts, detect)
        if self._is_study:
            others = [each for each in named if each.metric not in main]
            yield score_table("Every other score.", others, "measure", replicates, folded=True)
        other_contrasts = [each for each in self.findings.contrasts if not each.headline]
        yield replace(_contrast_table("Every other contrast.", other_contrasts, detect), folded=True)

    def print(self, console: Console) -> None:
        """The same as the page's first screen, without the definitions."""
        limits = [f"Limits. {self.limits}"] if self.limits else []
        for text in filter(
            None, [self.lead, *(f"{each.heading} {each.text}" for each in self.points), *limits]
        ):
            console.print(Text("\n" + textwrap.fill(text, 100)), soft_wrap=True)

    def _contrasts_in(self, group: Sequence[Measure]) -> list[Contrast]:
        return [each for each in self._contrasts if each.ours in group]

    def _named(self, measure: Measure) -> str:
        if measure.role == OWN and not self._is_study:
            return "the model"
        return f"the {measure.model}" if measure.role in (TO_BEAT, BASELINE) else f"‘{measure.model}’"

    def _skill(self, measure: Measure) -> str:
        """Its topic, and which part of it if the topic has several measures."""
        metrics = {each.metric for each in self._own if each.headline and each.topic == measure.topic}
        return f"{measure.topic} ({measure.part or measure.label})" if len(metrics) > 1 else measure.topic

    def _verdict_on_pair(self, contrasts: Sequence[Contrast]) -> str:
        """Such as "The model beats the trigram at A, loses to it at B, and does not reliably differ at C"."""
        skills: dict[str, list[str]] = {verdict: [] for verdict in _VERDICTS.values()}
        for each in contrasts:
            if each.p_holm is None:
                outcome = ("untested", each.favours_ours if each.test.difference else None)
            else:
                outcome = ("tested", each.favours_ours if each.is_reliable else None)
            skills[_VERDICTS[outcome]].append(self._skill(each.ours))
        other, clauses = self._named(contrasts[0].theirs), list[str]()
        for verdict, own in skills.items():
            if own:
                clauses.append(verdict.format(other="it" if clauses else other, skills=listed(own, 4)))
        return as_sentence(f"{self._named(contrasts[0].ours)} {', and '.join(clauses)}")

    def _verdict_on_topic(self, group: Sequence[Measure]) -> str:
        if not (tested := [each for each in self._contrasts_in(group) if each.p_holm is not None]):
            return ""
        reliable, skill = sum(each.is_reliable for each in tested), self._skill(group[0])
        if not reliable:
            return f"No contrast shows a reliable difference at {skill}."
        best = self._named(_ranked([each for each in group if each.role == OWN])[0])
        return f"At {skill}, {best} does best, with a reliable difference in {reliable} of {len(tested)} contrasts."

    def _against_chance(self) -> str:
        """For a single model, the skills at which its whole interval lies above chance, and the others."""
        skills: dict[bool, list[str]] = {True: [], False: []}
        for each in () if self._is_study else self._own:
            if each.headline and each.chance is not None and each.estimate.low is not None:
                skills[each.estimate.low > each.chance].append(self._skill(each))
        verdicts = {True: "above chance", False: "not reliably above chance"}
        clauses = [f"{verdicts[is_above]} at {listed(own, 4)}" for is_above, own in skills.items() if own]
        return f"The model is {', and '.join(clauses)}." if clauses else ""

    def _scores(self, group: Sequence[Measure]) -> str:
        first = group[0]
        if len({each.metric for each in group}) > 1:
            return as_sentence("; ".join(f"{each.part or each.label}: {_mean(each)}" for each in group))
        scores = []
        for is_baseline in (False, True):
            ranked = _ranked([each for each in group if (each.role == TO_BEAT) == is_baseline])
            texts = [f"{_mean(each)} for {self._named(each)}" for each in ranked]
            if is_baseline and len(ranked) > 1:
                texts = [f"{_mean(ranked[0])} to {_mean(ranked[-1])} for the trigrams of the same inputs"]
            scores += [f"from {texts[0]} to {texts[-1]}"] if len(texts) > _MOST_NAMED + 1 else texts
        chance = "" if first.chance is None else f" Chance is {_shown(first, first.chance)}."
        return f"{capitalised(first.label)} is {listed(scores)}.{chance}"

    def _difference(self, contrast: Contrast, must_name: bool) -> str:
        """Such as "The difference is +3.1 points (95% interval +1.0 to +5.2, p = 0.004)"."""
        difference, ends = _difference_cells(contrast)
        if contrast.p_holm is None:
            return "" if contrast.ours.estimate.seeds == 1 else contrast.test.note
        subject = "The difference"
        if must_name or self._is_study:
            subject = f"{capitalised(self._named(contrast.ours))} minus {self._named(contrast.theirs)}"
        p, unit = p_value(contrast.p_holm), " points" if contrast.ours.scale == "share" else ""
        sureness = ends if " to " not in ends else f"95% interval {ends}"
        if contrast.test.low is None:
            sureness = contrast.caveat.partition(";")[0]
        return f"{subject} is {difference}{unit} ({sureness}, p {p if p.startswith('<') else f'= {p}'})."


def print_table(table: Table, console: Console) -> None:
    if console.quiet or not table.rows:
        return
    shown = rich_table.Table(box=None, pad_edge=False)
    for place, name in enumerate(table.header):
        heading = textwrap.fill(name, _HEADING_WIDTH, break_long_words=False, break_on_hyphens=False)
        shown.add_column(Text(heading), justify="left" if table.is_text(place) else "right")
    for row in table.rows:
        shown.add_row(*map(Text, row))
    print(f"\n{table.caption}")
    # Never narrower than the table, which would cut numbers short.
    Console(width=1000).print(shown)


def _groups(measures: Sequence[Measure]) -> list[list[Measure]]:
    """The models that took one headline test. Tests that only one model took are grouped by topic."""
    main = {(each.metric, each.test) for each in measures if each.headline and each.role == OWN}
    tests: dict[tuple[str, str], list[Measure]] = {}
    for each in measures:
        if (each.metric, each.test) in main and each.role != BASELINE:
            tests.setdefault((each.metric, each.test), []).append(each)
    is_compared = {metric for (metric, _), group in tests.items() if _own_count(group) > 1}
    groups: dict[object, list[Measure]] = {}
    for (metric, test), group in tests.items():
        # Where some conditions share a test, another's own version of it compares nothing.
        if _own_count(group) > 1 or metric not in is_compared:
            groups.setdefault(
                (metric, test) if len(group) > 1 else (group[0].model, group[0].topic), []
            ).extend(group)
    # A perplexity that each condition has for its own vocabulary says least.
    is_study = len({each.model for each in measures if each.role == OWN}) > 1
    return sorted(groups.values(), key=lambda group: is_study and _own_count(group) == 1)


def _own_count(group: Iterable[Measure]) -> int:
    return len({each.model for each in group if each.role == OWN})


def _ranked(measures: Sequence[Measure]) -> list[Measure]:
    """The best first."""
    return sorted(measures, key=lambda each: each.estimate.mean * (1 if each.scale == "perplexity" else -1))


def _shown(measure: Measure, value: float) -> str:
    return measure.text(value) + ("%" if measure.scale == "share" else "")


def _mean(measure: Measure) -> str:
    return _shown(measure, measure.estimate.mean)


def _title(group: Sequence[Measure]) -> str:
    first = group[0]
    name = first.topic if len({each.metric for each in group}) > 1 else first.label
    return capitalised(name) + {"share": ", %", "perplexity": " (lower is better)"}.get(first.scale, "")


def _named_rows(group: Sequence[Measure]) -> list[tuple[str, Measure]]:
    has_parts = len({each.metric for each in group}) > 1
    return [((each.part or each.label) if has_parts else each.model, each) for each in group]


def _difference_cells(contrast: Contrast) -> tuple[str, str]:
    """The difference and its interval. That of two perplexities is given in percent of the second."""
    scale, (difference, low, high, _) = contrast.ours.scale, contrast.test

    def signed(value: float | None) -> str:
        assert value is not None
        if scale == "perplexity":
            return f"{math.expm1(value):+.1%}" if value < 5 else f"× {math.exp(min(value, 700)):.3g}"
        return f"{SCALES[scale].factor * value:+.{SCALES[scale].digits}f}"

    if low is None or high is None:
        return signed(difference), MISSING
    if scale == "share" and high - low >= 1:
        return signed(difference), "too uncertain for an interval"
    return signed(difference), f"{signed(low)} to {signed(high)}"


def _contrast_table(title: str, contrasts: Sequence[Contrast], detect: float | None) -> Table:
    notes = dict.fromkeys(each.test.note for each in contrasts if each.test.note)
    marks = {note: f"[{place}]" for place, note in enumerate(notes, 1)}
    rows = [
        [
            each.ours.label,
            joined([f"{each.ours.model} − {each.theirs.model}", marks.get(each.test.note)]),
            *_difference_cells(each),
            p_value(each.test.p),
            p_value(each.p_holm),
            *([_needed(each, detect)] if detect else []),
            _verdict(each),
        ]
        for each in contrasts
    ]
    caption = [
        title,
        "Accuracies differ in percentage points, and perplexities in percent. Holm's method corrects the p "
        f"values of this table together, and a difference is called reliable below {LEVEL}.",
        f"'Needed' is what would detect {100 * detect:g} points or percent, 80% of the time."
        if detect
        else "",
        *(f"{mark} {note}" for note, mark in marks.items()),
    ]
    header = ["measure", "contrast", "difference", "95% interval", "p", "corrected p"]
    return Table(joined(caption), [*header, *(["needed"] if detect else []), "verdict"], rows, 2)


def _needed(contrast: Contrast, detect: float) -> str:
    if (count := contrast.needed(detect)) is None:
        return MISSING
    unit = "samples" if contrast.ours.samples or contrast.theirs.samples else "seeds"
    return "more items" if math.isinf(count) else counted(int(count), unit)


def _verdict(contrast: Contrast) -> str:
    if contrast.p_holm is None:
        verdict = "no variation" if "no variation" in contrast.test.note else "not tested"
        verdict = "not counted again" if contrast.ours.repeats else verdict
    elif not contrast.is_reliable:
        is_moot = contrast.test.low is None or BLOWN_UP in contrast.caveat
        verdict = "no evidence" if is_moot else "no reliable difference"
    elif contrast.headline:
        verdict = "better" if contrast.favours_ours else "worse"
    else:
        verdict = "higher" if contrast.test.difference > 0 else "lower"
    return f"{verdict}; {contrast.caveat}" if contrast.caveat else verdict
