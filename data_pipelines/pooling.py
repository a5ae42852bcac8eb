"""Cautions that a corpus mixes the input of several children."""

from collections import defaultdict
from collections.abc import Sequence

from data_pipelines.records import Log, Record, some_of

# Transcribers round ages, and date a session by its first day.
_SLACK_MONTHS = 2


def report_children(records: Sequence[Record], log: Log) -> list[str]:
    """Return the children whose input `records` hold, with a caution if they are several."""
    facts: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for child, known in {(record.child, record.child_facts) for record in records}:
        for name in filter(None, child.split(" & ")):
            facts[name].add(known if name == child else ())
    children = sorted(facts)
    if len(children) > 1:
        log.caution(
            f"The input of {len(children)} children is pooled: {some_of(children, 12)}. "
            "For one child, prepare it with --child NAME."
        )
    for place, fact in enumerate(("study", "sex", "date of birth")):
        mixed = [
            name for name in children if len({known[place] for known in facts[name] if known} - {""}) > 1
        ]
        if mixed:
            log.caution(
                f"Several children may be pooled as {some_of(mixed)}: the transcripts differ in the child's "
                f"{fact}. Check that they are about one child.",
                f"Transcripts under one name differ in the child's {fact}, so children may be pooled.",
            )
    if mixed := _born_apart(records):
        log.caution(
            f"Several children may be pooled as {some_of(mixed)}: the transcripts' dates, less the ages, "
            "give different dates of birth. Check that they are about one child.",
            "Transcripts under one child's name imply different dates of birth, so children may be pooled.",
        )
    return children


def _born_apart(records: Sequence[Record]) -> list[str]:
    births: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for child, _, born in {(record.child, record.session, record.born) for record in records}:
        if born and " & " not in child:
            births[child].append(born)
    pooled = []
    for child, spans in sorted(births.items()):
        earliest, latest = sorted(spans)[len(spans) // 2]
        apart = sum(
            first > latest + _SLACK_MONTHS or last < earliest - _SLACK_MONTHS for first, last in spans
        )
        # A long study has a mistyped year or two, as Brown's Sarah does.
        if 10 * apart > len(spans):
            pooled.append(child)
    return pooled
