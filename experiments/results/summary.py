"""What was found, in plain sentences, a figure and a few tables. The page and the terminal both open with it.

The sentences need no library but NumPy and SciPy, so that a bare accelerator host can print them.
"""

import math
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np
from rich import table as rich_table
from rich.console import Console
from rich.text import Text

from experiments.results.figures import draw_summary
from experiments.results.findings import LEVEL, Contrast, Findings
from experiments.results.measures import (
    BASELINE,
    ENSEMBLE,
    FEWEST_ITEMS,
    OWN,
    SCALES,
    TO_BEAT,
    UNTRAINED,
    Measure,
    fault_counts,
)
from experiments.results.page import Block, Lead, Notice, Plot, Point, Table, score_table
from experiments.results.tables import grouped
from experiments.results.wording import MISSING, as_sentence, capitalised, counted, joined, listed, p_value
from jaxchild.runs.results import BLOWN_UP

_MOST_GROUPS, _MOST_NAMED = 6, 3
_FEW_SEEDS = 5
_BASELINES = {
    "trigram": "The baseline is a trigram, which only counts runs of three words in the same speech.",
    "n-gram": "The baseline is an n-gram, which only counts runs of about three words in the same speech.",
}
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
    """The headline measures, in groups. The first few each get a paragraph and a panel of the figure.

    `conclusions` are sentences for the top. `subject` is what a run's sentences call its model, and a study
    has none.
    """

    def __init__(self, findings: Findings, conclusions: Sequence[str] = (), subject: str = "") -> None:
        self.findings, self._conclusions, self._subject = findings, conclusions, subject
        self._own = _with_role(OWN, findings.measures)
        self._headlines = [each for each in self._own if each.headline]
        self._contrasts = [each for each in findings.contrasts if each.headline]
        rivals = (each for each in findings.measures if each.role != BASELINE and each.test)
        takers = grouped(rivals, lambda each: (each.metric, each.test))
        # For each metric, its distinct tests. For each headline test, the measures of all who took it.
        self._variants = grouped(takers, lambda test: test[0])
        tests = (takers[test] for test in chain(*self._variants.values()))
        self._tests = [own for own in tests if any(each in self._headlines for each in own)]
        self._groups = _groups(self._tests, Counter(each.metric for each in self._own))

    @property
    def lead(self) -> str:
        """Which model beat which, at what."""
        by_pair = grouped(self._contrasts, lambda each: (each.ours.model, each.theirs.model)).values()
        verdicts = [self._verdict_on_pair(own, is_brief=place > 0) for place, own in enumerate(by_pair)]
        if self._subject:
            # Where there is no baseline, chance takes its place.
            if not _with_role(TO_BEAT, self.findings.measures):
                verdicts += map(self._against_chance, self._headlines)
            return joined([*verdicts, *self._conclusions])
        if len(by_pair) > 1 and all(_outcome(each) == (True, None) for each in self._contrasts):
            skills = self._skills(each.ours for each in self._contrasts)
            verdicts = [f"The conditions that were compared do not reliably differ at {skills}."]
        elif len(by_pair) > _MOST_NAMED:
            verdicts = list(map(self._verdict_on_test, self._tests))
        return joined([*self._conclusions, *verdicts, *self._against_trigrams()])

    @property
    def points(self) -> list[Point]:
        """For each group: the scores, the differences and how sure they are, and what the measure means."""
        points, defined = [], set()
        for group in self._groups[:_MOST_GROUPS]:
            first, text = group[0], joined([self._scores(group), *self._differences(group)])
            definition = "" if first.meaning in defined else first.meaning
            points.append(Point(as_sentence(first.topic), text, definition))
            defined.add(first.meaning)
        if others := [group[0] for group in self._groups[_MOST_GROUPS:]]:
            points.append(Point("Other scores.", f"The tables have more, on {self._skills(others)}."))
        return points

    @property
    def limits(self) -> str:
        """What a reader must know before believing the lead."""
        shown, limits = list(chain(*self._tests)), []
        if 0 < (seeds := max((each.estimate.seeds for each in self._own), default=0)) < _FEW_SEEDS:
            few = f"With only {seeds} seeds, small differences can be missed."
            limits.append(_ONE_SEED if seeds == 1 else few)
        for counts, own in grouped(shown or self._own, lambda each: fault_counts(each.faults)).items():
            subject = "each of " if len({each.model for each in own}) > 1 else ""
            total = ", counted over all samples" if any(each.samples for each in own) else ""
            limits.append(f"For {subject}{self._names(own)}, {counts}{total}." if counts else "")
        for each in (each for each in shown if each.fixed_answer):
            habit = f"always prefers {each.fixed_answer}, right or wrong"
            limits.append(f"At {self._skills([each])}, {self._names([each])} {habit}.")
        if unlike := [each for each in self._headlines if self._has_variants(each)]:
            limits.append(
                f"At {self._skills(unlike)}, some models have other test items or vocabularies than the "
                "rest, and so cannot be compared with them."
            )
        return joined([*limits, *(each.limit for each in shown)])

    def opening(self, introduction: str, figure_name: str, synthetic: str) -> list[Block]:
        """The first screen of a page. `synthetic` says so of any data that is made up."""
        counting = [each for each in _with_role(TO_BEAT, chain(*self._groups)) if "gram" in each.model]
        draw = partial(draw_summary, groups=list(map(self._panel, self._groups[:_MOST_GROUPS])))
        has_seeds = any(each.seeds for each in chain(*self._groups))
        caption = "A seed is one training run, from its own random start." if has_seeds else ""
        return [
            Notice(synthetic) if synthetic else None,
            joined([introduction, _BASELINES[_ngram(counting)] if counting else ""]),
            Plot(figure_name, "main scores", caption, draw) if self._groups else None,
            Lead(self.lead) if self.lead else None,
            Point("What limits this.", self.limits) if self.limits else None,
            *self.points,
        ]

    def tables(self, detect: float | None = None) -> Iterator[Table]:
        """The scores that have names, and the contrasts. `detect` adds the seeds that would find so much."""
        main = {each.metric for each in self._headlines}
        named = [each for each in self.findings.measures if each.metric]
        small = f" Scores on under {FEWEST_ITEMS} items are not among them."
        caption = "The main scores." + (small if any(each.is_small for each in named) else "")
        yield self._score_table(caption, [each for each in named if each.metric in main], folded=False)
        yield _contrast_table("The main contrasts.", self._contrasts, detect, folded=False)
        if not self._subject:
            others = [each for each in named if each.metric not in main]
            yield self._score_table("Every other score.", others, folded=True)
        other_contrasts = [each for each in self.findings.contrasts if not each.headline]
        yield _contrast_table("Every other contrast.", other_contrasts, detect, folded=True)

    def print(self, console: Console) -> None:
        """The same as the page's first screen, without the definitions."""
        points = (f"{each.heading} {each.text}" for each in self.points)
        for text in filter(None, [self.lead, *points, self.limits and f"What limits this. {self.limits}"]):
            console.print("\n" + textwrap.fill(text, 100, break_on_hyphens=False))

    def _names(self, measures: Iterable[Measure]) -> str:
        """What the sentences call these measures' models."""

        def name(measure: Measure) -> str:
            if measure.role == TO_BEAT:
                return "the " + measure.model.removeprefix("Kneser-Ney ").removesuffix(" baseline")
            if measure.role in (UNTRAINED, ENSEMBLE):
                return "the untrained network" if measure.role == UNTRAINED else f"the {measure.model}"
            return self._subject if measure.role == OWN and self._subject else f"‘{measure.model}’"

        return listed(dict.fromkeys(map(name, measures)), _MOST_NAMED + 1)

    def _skills(self, measures: Iterable[Measure]) -> str:
        """Their topics, each with the parts that are meant if the topic has several measures."""
        skills = []
        for topic, own in grouped(measures, lambda each: each.topic).items():
            has_parts = _has_parts([each for each in self._headlines if each.topic == topic])
            parts = "; ".join(dict.fromkeys(each.short_label for each in own))
            skills.append(f"{topic} ({parts})" if has_parts else topic)
        return listed(skills, _MOST_NAMED + 1)

    def _has_variants(self, measure: Measure) -> bool:
        return len(self._variants.get(measure.metric, ())) > 1

    def _tested_in(self, group: Sequence[Measure]) -> list[Contrast]:
        return [each for each in self._contrasts if each.ours in group and each.p_holm is not None]

    def _verdict_on_pair(self, contrasts: Sequence[Contrast], is_brief: bool) -> str:
        """Such as "The LSTM beats the trigram at A. The LSTM and the trigram do not reliably differ at B"."""
        outcomes, sentences = grouped(contrasts, _outcome), list[str]()
        names = {"ours": self._names([contrasts[0].ours]), "theirs": self._names([contrasts[0].theirs])}
        for key in (key for key in _VERDICTS if key in outcomes):
            # After the first pair, the differences are enough.
            if key[1] is not None or not (is_brief and sentences):
                skills = self._skills(each.ours for each in outcomes[key])
                sentences.append(as_sentence(_VERDICTS[key].format(**names, skills=skills)))
        return joined(sentences)

    def _verdict_on_test(self, test: Sequence[Measure]) -> str:
        """With many contrasts, they are counted. Where there are several tests, it says whose this is."""
        tested, own = self._tested_in(test), _ranked(_with_role(OWN, test))
        skill = self._skills(own[:1]) + (f", among {self._names(own)}" if self._has_variants(own[0]) else "")
        if not (reliable := sum(each.is_reliable for each in tested)):
            return f"At {skill}, no contrast shows a reliable difference." if tested else ""
        count = f"{reliable} of {counted(len(tested), 'contrasts')} {'is' if reliable == 1 else 'are'}"
        return f"At {skill}, {self._names(own[:1])} has the best mean, and {count} reliable."

    def _against_trigrams(self) -> Iterator[str]:
        """A study does not test this, so it is said only where no two intervals over seeds overlap."""
        found, said = defaultdict[tuple[str, str], list[Measure]](list), set[tuple[str, str, str]]()
        for test in self._tests:
            own, trigrams = _with_role(OWN, test), _with_role(TO_BEAT, test)
            verdict = _clear_verdict(own, trigrams)
            # Once for each topic is enough.
            if verdict and not (claims := {(each.model, verdict, each.topic) for each in own}) <= said:
                found[verdict, self._skills(own[:1])] += own
                said |= claims
        for (verdict, skill), own in found.items():
            is_every = {each.model for each in own} == {each.model for each in self._own}
            subject = "Every condition" if is_every else self._names(own)
            verb = "does" if is_every or len(own) == 1 else "do"
            baseline = _ngram(_with_role(TO_BEAT, self.findings.measures))
            yield f"{subject} {verb} {verdict} than the {baseline} at {skill}."

    def _against_chance(self, measure: Measure) -> str:
        if measure.chance is None or measure.estimate.low is None:
            return ""
        verdict = "above" if measure.estimate.low > measure.chance else "not reliably above"
        return as_sentence(f"{self._subject} is {verdict} chance at {self._skills([measure])}")

    def _score(self, measure: Measure) -> str:
        return f"{measure.shown_mean} for {self._names([measure])}"

    def _scores(self, group: Sequence[Measure]) -> str:
        first = group[0]
        if _has_parts(group):
            parts = "; ".join(f"{each.short_label}: {each.shown_mean}" for each in group)
            return as_sentence(parts if self._subject else f"for {self._names(group)}, {parts}")
        models = [each for each in group if each.role != TO_BEAT]
        if is_range := len(models) > _MOST_NAMED + 1 and not self._subject:
            lowest, *_, highest = sorted(models, key=lambda each: each.estimate.mean)
            scores = [f"between {self._score(lowest)} and {self._score(highest)}"]
        else:
            scores = list(map(self._score, models if self._subject else _ranked(models)))
        if trigrams := sorted(_with_role(TO_BEAT, group), key=lambda each: each.estimate.mean):
            spread = " to ".join(dict.fromkeys((trigrams[0].shown_mean, trigrams[-1].shown_mean)))
            whose = f"their {_ngram(trigrams)}s" if trigrams[1:] else self._names(trigrams)
            scores.append(f"{spread} for {whose}")
        text = f"{capitalised(first.label)} is {', and '.join(scores) if is_range else listed(scores)}."
        if first.chance is None:
            return text
        text += f" Chance is {first.text(first.chance)}{SCALES[first.scale].sign}"
        own = _with_role(OWN, group)
        if all((high := each.estimate.high) is not None and high < first.chance for each in own):
            text += f", and {'these conditions are' if own[1:] else f'{self._names(own)} is'} below it"
        elif all((low := each.estimate.low) is not None and low <= first.chance for each in own):
            subject = "none of these conditions is" if own[1:] else f"{self._names(own)} is not"
            text += f", and {subject} reliably above it"
        return f"{text}."

    def _differences(self, group: Sequence[Measure]) -> list[str]:
        """The reliable ones, and any that stands alone. A run's first, with its baseline, is always given."""
        tested = self._tested_in(group)
        always = tested[:1] if self._subject or len(tested) == 1 else []
        shown = [each for each in tested if each.is_reliable or each in always]
        sentences = list(map(self._difference, shown[:_MOST_NAMED]))
        if more := len(shown[_MOST_NAMED:]):
            sentences.append(f"The tables have {counted(more, 'more reliable differences')}.")
        return sentences if shown or not tested else ["No difference between the conditions is reliable."]

    def _difference(self, contrast: Contrast) -> str:
        """Such as "The LSTM is 3.1 points above the trigram (95% interval +1.0 to +5.2, p = 0.004)"."""
        size, ends = _difference_cells(contrast)
        size = size.lstrip("+-") + {"share": " points", "bits": " bits", "nats": " nats"}.get(
            contrast.ours.scale, ""
        )
        side, p = "above" if contrast.test.difference >= 0 else "below", p_value(contrast.p_holm)
        sureness = f"95% interval {ends}" if " to " in ends else ends
        if contrast.test.low is None:
            sureness = contrast.caveat.partition(";")[0]
        elif " to " in ends and not contrast.is_reliable and (contrast.test.p or 0) < LEVEL:
            sureness += " before correcting for the number of tests"
        claim = f"{self._names([contrast.ours])} is {size} {side} {self._names([contrast.theirs])}"
        return as_sentence(f"{claim} ({sureness}; corrected p {p if p.startswith('<') else f'= {p}'})")

    def _panel(self, group: Sequence[Measure]) -> tuple[str, list[tuple[str, Measure]]]:
        """A group's title in the figure, and the name of each of its rows."""
        first = group[0]
        unit = " (lower is better)" if first.lower_is_better else {"share": ", %"}.get(first.scale, "")
        if _has_parts(group):
            title = capitalised(first.topic) + ("" if self._subject else f" ({first.model})")
            return title + unit, [(each.short_label, each) for each in group]
        rows = [(each.model.removeprefix("Kneser-Ney "), each) for each in group]
        return capitalised(first.label) + unit, rows

    def _score_table(self, caption: str, measures: Sequence[Measure], folded: bool) -> Table:
        def label(measure: Measure) -> str:
            variants, test = self._variants.get(measure.metric, []), (measure.metric, measure.test)
            is_numbered = len(variants) > 1 and test in variants
            return f"{measure.label}, set {variants.index(test) + 1}" if is_numbered else measure.label

        if any(map(self._has_variants, measures)):
            caption += " Numbered sets differ in their items or vocabulary: compare scores only within one."
        replicates = {} if self._subject else {"replicates": lambda each: each.replicates}
        return score_table(caption, measures, "measure", {"measure": label, **replicates}, folded)


def _groups(tests: Sequence[Sequence[Measure]], conditions: Counter[str]) -> list[list[Measure]]:
    """A group for each test, except that tests which one model took alone are joined by topic.

    `conditions` says how many have each metric.
    """
    if shared := [test for test in tests if len(_with_role(OWN, test)) > 1]:
        # A test that each condition took on its own items compares nothing. One that only one condition
        # took at all, as in a study of different tasks, is a result too.
        tests = [test for test in tests if test in shared or conditions[test[0].metric] == 1]
    by_topic = grouped(tests, lambda test: test[0] if test[1:] else (test[0].model, test[0].topic))
    return [list(chain(*own)) for own in by_topic.values()]


def _with_role(role: str, measures: Iterable[Measure]) -> list[Measure]:
    return [each for each in measures if each.role == role]


def _ngram(baselines: Iterable[Measure]) -> str:
    return "trigram" if all("trigram" in each.model for each in baselines) else "n-gram"


def _has_parts(measures: Sequence[Measure]) -> bool:
    return len({each.metric for each in measures}) > 1


def _ranked(measures: Iterable[Measure]) -> list[Measure]:
    """The best first."""
    return sorted(measures, key=lambda each: each.estimate.mean * (1 if each.lower_is_better else -1))


def _clear_verdict(ours: Sequence[Measure], theirs: Sequence[Measure]) -> str:
    """The word "better" or "worse", if all our intervals cover seeds, and lie on one side of all theirs."""
    if not theirs or any(each.estimate.seeds < 2 for each in ours):
        return ""
    # A missing end becomes NaN, which is neither above nor below anything.
    our_ends, their_ends = (
        np.array([(each.estimate.low, each.estimate.high) for each in side], float) for side in (ours, theirs)
    )
    if not ((is_above := our_ends.min() > their_ends.max()) or our_ends.max() < their_ends.min()):
        return ""
    return "worse" if is_above == ours[0].lower_is_better else "better"


def _outcome(contrast: Contrast) -> tuple[bool, bool | None]:
    """Its key in `_VERDICTS`."""
    is_tested = contrast.p_holm is not None
    differs = contrast.is_reliable if is_tested else contrast.test.difference
    return is_tested, contrast.favours_ours if differs else None


def _difference_cells(contrast: Contrast) -> tuple[str, str]:
    """The difference and its interval. That of two perplexities is given in percent of the second."""
    scale, test = contrast.ours.scale, contrast.test

    def signed(value: float) -> str:
        if scale == "perplexity":
            return f"{100 * math.expm1(min(value, 500)):+.{'1f' if value < 9 else '1e'}}%"
        return f"{SCALES[scale].factor * value:+.{SCALES[scale].digits}f}"

    if test.low is None or test.high is None:
        return signed(test.difference), MISSING
    if scale == "share" and test.high - test.low >= 1:
        return signed(test.difference), "too uncertain for an interval"
    return signed(test.difference), f"{signed(test.low)} to {signed(test.high)}"


def _contrast_table(title: str, contrasts: Sequence[Contrast], detect: float | None, folded: bool) -> Table:
    notes = dict.fromkeys(each.test.note for each in contrasts if each.test.note)
    marks = {note: f"[{place}]" for place, note in enumerate(notes, 1)}
    caption = (
        f"{title} Accuracies differ in percentage points, and perplexities in percent. Holm's method "
        f"corrects the p values of this table together, and a difference is called reliable below {LEVEL}."
    )
    if detect:
        caption += f" 'Needed' is what would detect {100 * detect:g} points or percent, 80% of the time."
    caption += "".join(f" {mark} {note}" for note, mark in marks.items())
    header, rows = ["measure", "contrast", "difference", "95% interval", "p", "corrected p"], []
    for each in contrasts:
        models = joined([f"{each.ours.model} − {each.theirs.model}", marks.get(each.test.note)])
        cells = [each.ours.label, models, *_difference_cells(each), *map(p_value, (each.test.p, each.p_holm))]
        rows.append([*cells, *([_needed(each, detect)] if detect else []), _verdict(each)])
    return Table(caption, [*header, *(["needed"] if detect else []), "verdict"], rows, 2, folded)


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
