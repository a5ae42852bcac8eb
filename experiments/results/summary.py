"""What was found, in plain sentences, a figure and a few tables. The page and the terminal both open with it.

The sentences need no library but NumPy and SciPy, so that a bare accelerator host can print them.
"""

import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from rich import table as rich_table
from rich.console import Console
from rich.text import Text

from experiments.results.figures import draw_summary
from experiments.results.findings import LEVEL, Contrast, Findings
from experiments.results.measures import BASELINE, FEWEST_ITEMS, OWN, SCALES, TO_BEAT, Measure, fault_counts
from experiments.results.page import Block, Lead, Notice, Plot, Point, Table, score_table
from experiments.results.tables import grouped
from experiments.results.wording import MISSING, as_sentence, capitalised, counted, joined, listed, p_value
from jaxchild.runs.results import BLOWN_UP

_MOST_GROUPS, _MOST_NAMED = 6, 3
_FEW_SEEDS = 5
_TRIGRAM = "The baseline is a trigram, which only counts runs of three words in the same speech."
_ONE_SEED = "One seed cannot show how much training varies, so nothing is tested. Train more with --seeds."
# By whether there is a test, and whether the difference favours our model, the other or neither.
_VERDICTS: dict[tuple[bool, bool | None], str] = {
    (True, True): "{ours} beats {theirs} at {skills}",
    (True, False): "{ours} loses to {theirs} at {skills}",
    (True, None): "{ours} and {theirs} do not reliably differ at {skills}",
    (False, True): "{ours} does better than {theirs} at {skills}, though that cannot be tested",
    (False, False): "{ours} does worse than {theirs} at {skills}, though that cannot be tested",
    (False, None): "{ours} ties with {theirs} at {skills}",
}


class Summary:
    """The headline measures, in groups that each get a paragraph and a panel of the figure.

    `conclusions` are sentences for the top, and `subject` is what a run's sentences call its model.
    """

    def __init__(self, findings: Findings, conclusions: Sequence[str] = (), subject: str = "") -> None:
        self.findings, self._conclusions, self._subject = findings, conclusions, subject
        self._own = [each for each in findings.measures if each.role == OWN]
        self._contrasts = [each for each in findings.contrasts if each.headline]
        self._groups = _groups(findings.measures)[:_MOST_GROUPS]

    @property
    def lead(self) -> str:
        """Which model beat which, at what."""
        by_pair = grouped(self._contrasts, lambda each: (each.ours.model, each.theirs.model)).values()
        verdicts = [self._verdict_on_pair(own, is_brief=place > 0) for place, own in enumerate(by_pair)]
        if self._subject:
            # Where there is no baseline, chance takes its place.
            if all(each.role != TO_BEAT for each in self.findings.measures):
                verdicts += [self._against_chance(each) for each in self._own if each.headline]
            return joined([*verdicts, *self._conclusions])
        tested = [each for each in self._contrasts if each.p_holm is not None]
        if len(by_pair) > 1 and tested and not any(each.is_reliable for each in tested):
            skills = listed(dict.fromkeys(self._skill(each.ours) for each in tested), 4)
            verdicts = [f"The conditions that were compared do not reliably differ at {skills}."]
        elif len(by_pair) > _MOST_NAMED:
            verdicts = list(map(self._verdict_on_test, self._groups))
        return joined([*self._conclusions, *verdicts, *map(self._against_trigram, self._groups)])

    @property
    def points(self) -> list[Point]:
        """For each group: the scores, the differences and how sure they are, and what the measure means."""
        points, defined = [], set()
        for group in self._groups:
            first, tested = group[0], self._tested_in(group)
            # The tables have every contrast. A run's first is that with its baseline.
            shown = [each for each in tested if each.is_reliable or (self._subject and each is tested[0])]
            differences = list(map(self._difference, tested if len(tested) == 1 else shown[:_MOST_NAMED]))
            text = joined(
                [self._scores(group), *(differences or (["No difference is reliable."] if tested else []))]
            )
            points.append(
                Point(as_sentence(first.topic), text, "" if first.meaning in defined else first.meaning)
            )
            defined.add(first.meaning)
        return points

    @property
    def limits(self) -> str:
        shown, few = [each for group in self._groups for each in group], ""
        if 0 < (seeds := max((each.estimate.seeds for each in self._own), default=0)) < _FEW_SEEDS:
            few = _ONE_SEED if seeds == 1 else f"With only {seeds} seeds, small differences can be missed."
        faulty = grouped(
            (each for each in shown or self._own if each.faults), lambda each: fault_counts(each.faults)
        )
        faults = (
            f"For {listed(dict.fromkeys(map(self._named, own)), 4)}, {counts}."
            for counts, own in faulty.items()
        )
        return joined([few, *faults, *(each.limit for each in shown)])

    def opening(self, introduction: str, figure_name: str, synthetic: str) -> list[Block]:
        """The first screen of a page. `synthetic` says so of any data that is made up."""
        has_trigram = any(
            each.role == TO_BEAT and "trigram" in each.model for own in self._groups for each in own
        )
        panels = [_panel(group) for group in self._groups]
        caption = "A seed is one training run, from its own random start."
        return [
            Notice(synthetic) if synthetic else None,
            joined([introduction, _TRIGRAM if has_trigram else ""]),
            Plot(figure_name, "main scores", caption, partial(draw_summary, groups=panels))
            if panels
            else None,
            Lead(self.lead) if self.lead else None,
            Point("What limits this.", self.limits) if self.limits else None,
            *self.points,
        ]

    def tables(self, detect: float | None = None) -> Iterator[Table]:
        """The scores that have names, and the contrasts. `detect` adds the seeds that would find so much."""
        main = {each.metric for each in self._own if each.headline}
        named = [replace(each, part="") for each in self.findings.measures if each.metric]
        small = f" Scores on under {FEWEST_ITEMS} items are not among them."
        caption = "The main scores." + (small if any(each.is_small for each in named) else "")
        replicates = {} if self._subject else {"replicates": lambda each: each.replicates}
        yield score_table(caption, [each for each in named if each.metric in main], "measure", replicates)
        yield _contrast_table("The main contrasts.", self._contrasts, detect)
        if not self._subject:
            others = [each for each in named if each.metric not in main]
            yield score_table("Every other score.", others, "measure", replicates, folded=True)
        other_contrasts = [each for each in self.findings.contrasts if not each.headline]
        yield replace(_contrast_table("Every other contrast.", other_contrasts, detect), folded=True)

    def print(self, console: Console) -> None:
        """The same as the page's first screen, without the definitions."""
        points = (f"{each.heading} {each.text}" for each in self.points)
        for text in filter(None, [self.lead, *points, self.limits and f"What limits this. {self.limits}"]):
            console.print("\n" + textwrap.fill(text, 100, break_on_hyphens=False))

    def _tested_in(self, group: Sequence[Measure]) -> list[Contrast]:
        return [each for each in self._contrasts if each.ours in group and each.p_holm is not None]

    def _named(self, measure: Measure) -> str:
        if measure.role == TO_BEAT:
            return "the " + measure.model.removeprefix("Kneser-Ney ").removesuffix(" baseline")
        return self._subject if measure.role == OWN and self._subject else f"‘{measure.model}’"

    def _skill(self, measure: Measure) -> str:
        """Its topic, and which part of it if the topic has several measures."""
        metrics = {each.metric for each in self._own if each.headline and each.topic == measure.topic}
        return f"{measure.topic} ({measure.part or measure.label})" if len(metrics) > 1 else measure.topic

    def _verdict_on_pair(self, contrasts: Sequence[Contrast], is_brief: bool) -> str:
        """Such as "The LSTM beats the trigram at A. The LSTM and the trigram do not reliably differ at B"."""

        def outcome(each: Contrast) -> tuple[bool, bool | None]:
            is_tested = each.p_holm is not None
            differs = each.is_reliable if is_tested else each.test.difference
            return is_tested, each.favours_ours if differs else None

        outcomes, sentences = grouped(contrasts, outcome), list[str]()
        names = {"ours": self._named(contrasts[0].ours), "theirs": self._named(contrasts[0].theirs)}
        for key in (key for key in _VERDICTS if key in outcomes):
            # After the first pair, the differences are enough.
            if key[1] is not None or not (is_brief and sentences):
                skills = listed((self._skill(each.ours) for each in outcomes[key]), 4)
                sentences.append(as_sentence(_VERDICTS[key].format(**names, skills=skills)))
        return joined(sentences)

    def _verdict_on_test(self, group: Sequence[Measure]) -> str:
        tested, skill = self._tested_in(group), self._skill(group[0])
        if not (reliable := sum(each.is_reliable for each in tested)):
            return f"No contrast shows a reliable difference at {skill}." if tested else ""
        best = self._named(_ranked(each for each in group if each.role == OWN)[0])
        return f"At {skill}, {best} does best, and {reliable} of {len(tested)} contrasts are reliable."

    def _against_trigram(self, group: Sequence[Measure]) -> str:
        """A study does not test this, so it is said only where no two of their intervals overlap."""
        ends = {
            role: [(each.estimate.low, each.estimate.high) for each in group if each.role == role]
            for role in (OWN, TO_BEAT)
        }
        own, trigrams = (np.array(each, float) for each in ends.values())
        if not trigrams.size or not ((is_above := own.min() > trigrams.max()) or own.max() < trigrams.min()):
            return ""
        verdict = "worse" if is_above == (group[0].scale == "perplexity") else "better"
        return f"Every condition does {verdict} than the trigram at {self._skill(group[0])}."

    def _against_chance(self, measure: Measure) -> str:
        if measure.chance is None or measure.estimate.low is None:
            return ""
        verdict = "above" if measure.estimate.low > measure.chance else "not reliably above"
        return as_sentence(f"{self._named(measure)} is {verdict} chance at {self._skill(measure)}")

    def _scores(self, group: Sequence[Measure]) -> str:
        first = group[0]
        if len({each.metric for each in group}) > 1:
            return as_sentence("; ".join(f"{each.part or each.label}: {_mean(each)}" for each in group))
        models, trigrams = (
            [each for each in group if (each.role == TO_BEAT) == is_it] for is_it in (False, True)
        )
        scores = [
            f"{_mean(each)} for {self._named(each)}"
            for each in (models if self._subject else _ranked(models))
        ]
        if len(scores) > _MOST_NAMED + 1 and not self._subject:
            scores = [f"from {scores[0]} to {scores[-1]}"]
        if ranked := sorted(trigrams, key=lambda each: each.estimate.mean):
            spread = " to ".join(dict.fromkeys((_mean(ranked[0]), _mean(ranked[-1]))))
            scores.append(f"{spread} for {'their trigrams' if ranked[1:] else self._named(ranked[0])}")
        text = f"{capitalised(first.label)} is {listed(scores)}."
        if first.chance is None:
            return text
        lows = [each.estimate.low for each in group if each.role == OWN]
        is_unclear = all(low is not None and low <= first.chance for low in lows)
        subject = f"{self._subject} is not" if self._subject else "no condition is"
        chance = f"Chance is {_shown(first, first.chance)}"
        return f"{text} {chance}, and {subject} reliably above it." if is_unclear else f"{text} {chance}."

    def _difference(self, contrast: Contrast) -> str:
        """Such as "The LSTM is 3.1 points above the trigram (95% interval +1.0 to +5.2, p = 0.004)"."""
        size, ends = _difference_cells(contrast)
        size = size.lstrip("+-") + (" points" if contrast.ours.scale == "share" else "")
        side, p = "above" if contrast.test.difference >= 0 else "below", p_value(contrast.p_holm)
        sureness = f"95% interval {ends}" if " to " in ends else ends
        if contrast.test.low is None:
            sureness = contrast.caveat.partition(";")[0]
        claim = f"{self._named(contrast.ours)} is {size} {side} {self._named(contrast.theirs)}"
        return as_sentence(f"{claim} ({sureness}; corrected p {p if p.startswith('<') else f'= {p}'})")


def _groups(measures: Sequence[Measure]) -> list[list[Measure]]:
    """The models that took one headline test. Tests that only one model took are grouped by topic."""
    main = {(each.metric, each.test) for each in measures if each.headline and each.role == OWN}
    shown = (each for each in measures if (each.metric, each.test) in main and each.role != BASELINE)
    tests = grouped(shown, lambda each: (each.metric, each.test))
    shared = {test for test, group in tests.items() if sum(each.role == OWN for each in group) > 1}
    # In a study of different tasks, or one that chooses, a test that only one condition took is a result too.
    takers = grouped((each for each in measures if each.role == OWN), lambda each: each.metric)
    # Where conditions share some tests, those that each took on its own items compare nothing.
    ordered = (
        each
        for test, group in tests.items()
        if test in shared or not shared or len(takers[test[0]]) == 1
        for each in group
    )

    def group_of(each: Measure) -> tuple[str, str]:
        return (each.metric, each.test) if tests[each.metric, each.test][1:] else (each.model, each.topic)

    return list(grouped(ordered, group_of).values())


def _ranked(measures: Iterable[Measure]) -> list[Measure]:
    """The best first."""
    return sorted(measures, key=lambda each: each.estimate.mean * (1 if each.scale == "perplexity" else -1))


def _shown(measure: Measure, value: float) -> str:
    return measure.text(value) + ("%" if measure.scale == "share" else "")


def _mean(measure: Measure) -> str:
    return _shown(measure, measure.estimate.mean)


def _panel(group: Sequence[Measure]) -> tuple[str, list[tuple[str, Measure]]]:
    """A group's title in the figure, and the name of each of its rows."""
    first, has_parts = group[0], len({each.metric for each in group}) > 1
    unit = {"share": ", %", "perplexity": " (lower is better)"}.get(first.scale, "")
    rows = [
        ((each.part or each.label) if has_parts else each.model.removeprefix("Kneser-Ney "), each)
        for each in group
    ]
    return capitalised(first.topic if has_parts else first.label) + unit, rows


def _difference_cells(contrast: Contrast) -> tuple[str, str]:
    """The difference and its interval. That of two perplexities is given in percent of the second."""
    scale, (difference, low, high, _) = contrast.ours.scale, contrast.test

    def signed(value: float | None) -> str:
        assert value is not None
        if scale == "perplexity":
            return f"{100 * math.expm1(min(value, 500)):+.{'1f' if value < 9 else '1e'}}%"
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


def print_table(table: Table, console: Console) -> None:
    if console.quiet or not table.rows:
        return
    shown = rich_table.Table(box=None, pad_edge=False)
    for place, name in enumerate(table.header):
        heading = textwrap.fill(name, 12, break_long_words=False, break_on_hyphens=False)
        shown.add_column(Text(heading), justify="left" if table.is_text(place) else "right")
    for row in table.rows:
        shown.add_row(*map(Text, row))
    print(f"\n{table.caption}")
    # Never narrower than the table, which would cut numbers short.
    Console(width=1000).print(shown)
