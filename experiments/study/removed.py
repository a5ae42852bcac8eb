"""Show what a condition removed, so that its author can see whether that was the evidence meant."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from experiments.analysis_tools.blocks import Block, Section, Table
from experiments.study.inputs import Planned
from experiments.study.plan import Plan
from experiments.study.removal import described, is_unannotated

_WORDS_SHOWN = 12
_EXAMPLES = 10


def removed_rows(planned: Planned) -> Iterator[dict[str, Any]]:
    for said, words in planned.removed:
        place = {"session": said.session, "speaker": said.speaker, "age_months": said.age_months}
        yield place | {"utterance": " ".join(said.tokens), "matched": " ".join(words)}


def removal_summary(planned: Planned) -> str:
    count, left = len(planned.removed), len(planned.experiment.corpus.split("train"))
    tokens = sum(len(said.tokens) for said, _ in planned.removed)
    text = (
        f"'{planned.name}' removes {count:,} utterances ({count / (count + left):.1%} of training, "
        f"{tokens:,} tokens), by {described(planned.condition.keys)}."
    )
    if unknown := sum(is_unannotated(said, planned.condition.keys) for said, _ in planned.removed):
        text += f" Of those, {unknown:,} lack the annotation, and go because they might match."
    if matched := Counter(word for _, words in planned.removed for word in words):
        commonest = (f"{word} ({times:,})" for word, times in matched.most_common(_WORDS_SHOWN))
        text += f" Matched most: {', '.join(commonest)}."
    if unheard := planned.unheard_words:
        more = f" and {len(unheard) - _WORDS_SHOWN:,} more" * (len(unheard) > _WORDS_SHOWN)
        text += f" It never hears: {', '.join(unheard[:_WORDS_SHOWN])}{more}."
    return text


def removed_section(plan: Plan) -> Section:
    blocks: list[Block] = []
    for first, *_ in plan.conditions.values():
        if rows := list(removed_rows(first)):
            examples = rows[:: -(-len(rows) // _EXAMPLES)]
            caption = f"Examples, evenly spaced. removed/{first.slug}.csv has all."
            cells = [[row["utterance"], row["matched"]] for row in examples]
            blocks += [
                removal_summary(first),
                Table(caption, ["utterance", "matched"], cells, 2, folded=True),
            ]
    return Section("What was removed", blocks)
