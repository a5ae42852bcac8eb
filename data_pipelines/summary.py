"""What `prepare` did, as numbers for the corpus's provenance and as text for its user."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any

from data_pipelines.records import FILE_LEFT_OUT, Log, Record, counted, grouped, some_of, stored_facts
from data_pipelines.selection import kept
from data_pipelines.splitting import GAP_SECONDS, NEAR_HELD_OUT, STRETCH_SECONDS
from jaxchild.data.corpus import SPLITS, SYNTHETIC_NOTICE, Corpus
from jaxchild.data.encoding import has_targets
from jaxchild.data.subsets import children_of
from jaxchild.data.vocabulary import MAX_LENGTH, MIN_COUNT, Vocabulary

_MOST_STORED = 10_000
_MOST_SHOWN = 20
_SAMPLES = 3
_COUNTS = ("utterances", "tokens", "kept_utterances", "kept_tokens")
# These formats need no speakers: captions have none, and Wang et al.'s splits hold only the parents' speech.
_ALREADY_SELECTED = {"authors", "flickr8k", "coco"}
_SPLIT_TEXTS = {
    "random": "Utterances were assigned to training, validation and test at random.",
    "random, by image": "Images, each with all its captions, were assigned to the splits at random.",
    "stretches": "Validation and test were stretches of the recordings, drawn at random and up to "
    f"{STRETCH_SECONDS // 60} minutes long. No held-out utterance or frame lies within {GAP_SECONDS} s of "
    "one in training.",
    "session": "Validation and test were whole sessions, drawn at random.",
    "age": "Validation and test were the oldest ages, with test the oldest.",
    "as in the input": "The splits were those of the input.",
}

# How far two estimates of one child's birth may differ, since transcribers round ages and dates.
_SLACK_MONTHS = 2


def summary_text(corpus: Corpus) -> str:
    """Return the text that `jaxchild prepare` prints, for any corpus.

    It says what the corpus holds and, if `prepare` made it, what was dropped, assumed or damaged.

    Example:
        >>> summary_text(open_corpus("Brown/Sarah")).splitlines()[0]
        'Corpus Sarah: 32,854 utterances, 185,085 tokens'
    """
    summary = corpus.provenance.get("summary", {})
    sections = [list(_overview(corpus, summary))]
    if speakers := summary.get("speakers"):
        sections.append(_speaker_table(speakers))
    dropped = [f"{count:>9,}  {reason}" for reason, count in summary.get("dropped", {}).items()]
    samples = [
        f"{sample['place']}\n    before  {sample['before']}\n    after   {sample['after']}"
        for sample in summary.get("samples", ())
    ]
    for title, lines in (
        ("Dropped utterances", dropped),
        ("Samples", samples),
        ("Notes", summary.get("notes")),
        (f"Damage ({summary.get('damage_count', 0):,})", summary.get("damage")),
        ("Cautions", summary.get("cautions")),
        ("Reports will say", corpus_caveats(corpus)),
    ):
        if lines:
            sections.append([title, *indented(lines, "corpus.json")])
    return "\n\n".join("\n".join(section) for section in sections)


def indented(lines: Sequence[str], full_list: str, most: int = _MOST_SHOWN) -> list[str]:
    """Return the first of a section's lines. The file `full_list` has them all."""
    more = [f"... and more, listed in {full_list}"] if len(lines) > most else []
    return [f"  {line}" for line in [*lines[:most], *more]]


def summarise(records: Sequence[Record], children: list[str], log: Log) -> dict[str, Any]:
    """Return what cannot be counted later in the corpus itself, such as what was dropped."""
    speakers = []
    for (speaker, role), own in sorted(grouped(records, lambda r: (r.speaker, r.role)).items()):
        lengths, kept_lengths = ([len(record.tokens or ()) for record in some] for some in (own, kept(own)))
        counts = (len(lengths), sum(lengths), len(kept_lengths), sum(kept_lengths))
        speakers.append({"speaker": speaker, "role": role, **dict(zip(_COUNTS, counts, strict=True))})
    return {
        "children": children,
        "speakers": sorted(speakers, key=itemgetter("kept_tokens", "tokens"), reverse=True),
        "dropped": dict(Counter(record.dropped for record in records if record.dropped).most_common()),
        "samples": _samples(kept(records)),
        "damage_count": len(log.damage),
        "damage": log.damage if len(log.damage) <= _MOST_STORED else _worst_first(log.damage)[:_MOST_STORED],
        "cautions": log.cautions,
        "notes": log.notes[:_MOST_STORED],
        "facts": log.facts,
    }


def summary_warnings(corpus: Corpus) -> list[str]:
    """Return the worst of the damage that the reading found, and every caution."""
    summary = corpus.provenance["summary"]
    hidden = summary["damage_count"] - _MOST_SHOWN
    more = [f"{hidden:,} more places are damaged. `prepare` lists them in corpus.json."] if hidden > 0 else []
    return [*_worst_first(summary["damage"])[:_MOST_SHOWN], *more, *summary["cautions"]]


def corpus_caveats(corpus: Corpus) -> list[str]:
    """Return sentences on what was lost or assumed in making a corpus, for a report's summary and methods."""
    caveats, utterances = stored_facts(corpus.provenance.get("summary", {})), corpus.utterances
    # These are counted now, and not stored, because a study may use only part of the corpus.
    if len(children := children_of(each.child for each in utterances)) > 1 and not corpus.synthetic:
        caveats.append(f"The input of {len(children)} children was pooled: {some_of(children, 12)}.")
    unnamed = sum(not each.speaker and not each.images for each in utterances)
    if unnamed and set(corpus.provenance.get("formats", ())) - _ALREADY_SELECTED and not corpus.synthetic:
        caveats.append(
            f"The transcripts name no speaker for {unnamed:,} of {counted(len(utterances), 'utterance')}, "
            "so these include the child's own speech wherever it was transcribed."
        )
    if has_targets(corpus):
        trained = set(corpus.sentences("train"))
        if seen := sum(tokens in trained for tokens in corpus.sentences("test")):
            caveats.append(f"Test inputs that are also in training were left out of exact match ({seen:,}).")
    return caveats


def split_text(corpus: Corpus) -> str:
    """Return what a report's methods say of the splits, or "" if nothing is known of them."""
    if (method := corpus.provenance.get("split")) not in _SPLIT_TEXTS:
        return ""
    sentences = [_SPLIT_TEXTS[method]]
    if near := corpus.provenance.get("summary", {}).get("dropped", {}).get(NEAR_HELD_OUT):
        sentences.append(f"Training left out the {counted(near, 'utterance')} {NEAR_HELD_OUT}.")
    trained = {(each.child, each.session) for each in corpus.split("train")}
    shared = [u for u in corpus.utterances if u.split != "train" and (u.child, u.session) in trained]
    if any(each.start is not None or not each.images for each in shared):
        sentences.append(
            "Sessions are shared between training and the held-out splits, so the scores are for new "
            "utterances of familiar conversations."
        )
    if method != "stretches" and not near and any(each.start is not None for each in shared):
        sentences.append("A held-out frame may lie seconds from a training frame.")
    return " ".join(sentences)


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
        values = {name: {known[place] for known in facts[name] if known} - {""} for name in children}
        if mixed := [name for name in children if len(values[name]) > 1]:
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


def _worst_first(damage: list[str]) -> list[str]:
    return sorted(damage, key=lambda message: not message.endswith(FILE_LEFT_OUT))


def _samples(records: list[Record]) -> list[dict[str, str]]:
    """Return lines for the user to check: some ordinary ones, and some whose markup was removed."""
    marked = [record for record in records if not set(record.text).isdisjoint("[<&(*+@")]
    evenly_spread = (group[:: max(len(group) // _SAMPLES, 1)][:_SAMPLES] for group in (records, marked))
    chosen = {id(record): record for group in evenly_spread for record in group}
    return [
        {
            "place": f"{record.file}:{record.line}" if record.line else record.file,
            "before": " ".join(record.text.split())[:300],
            "after": " ".join(record.tokens or ())[:300],
        }
        for record in chosen.values()
    ]


def _overview(corpus: Corpus, summary: dict[str, Any]) -> Iterator[str]:
    utterances = corpus.utterances
    tokens = sum(len(utterance.tokens) for utterance in utterances)
    yield f"Corpus {corpus.name}: {len(utterances):,} utterances, {tokens:,} tokens"
    if corpus.synthetic:
        yield SYNTHETIC_NOTICE
    ages = [utterance.age_months for utterance in utterances if utterance.age_months is not None]
    splits = {name: corpus.sentences(name) for name in SPLITS}
    vocabulary = Vocabulary.from_sentences(splits["train"])

    def share(count: int, total: int = len(utterances)) -> str:
        return f"{count / total:.1%}" if total else "n/a"

    def unknown(name: str) -> str:
        flags = [token not in vocabulary for sentence in splits[name] for token in sentence]
        return f"{name} {share(sum(flags), len(flags))}"

    images = {name for utterance in utterances for name in utterance.images or ()}
    tagged, parsed, inflected, timed, shown, aged = (
        sum(getattr(utterance, name) is not None for utterance in utterances)
        for name in ("tags", "relations", "lemmas", "start", "images", "age_months")
    )
    method, tokenizer = corpus.provenance.get("split"), corpus.tokenizer
    sizes = ", ".join(f"{name} {len(splits[name]):,}" for name in SPLITS)
    no_tags = "none (--tagger stanza or spacy adds word classes)"
    rows = {
        "files": ", ".join(f"{n:,} {kind}" for kind, n in corpus.provenance.get("formats", {}).items()),
        "credit": " ".join(corpus.provenance.get("credits", ())),
        "children": some_of(summary.get("children", ()), 12),
        "sessions": f"{len({(utterance.child, utterance.session) for utterance in utterances}):,}",
        "ages": f"{min(ages):.1f} to {max(ages):.1f} months, known for {share(aged)}" if ages else "unknown",
        "split": f"{sizes} ({method})" if method else sizes,
        "tokenizer": ", ".join(str(tokenizer[key]) for key in ("name", "language") if key in tokenizer),
        "vocabulary": f"{len(vocabulary):,}, of words seen {MIN_COUNT} times or more in training",
        "unknown words": ", ".join(map(unknown, SPLITS)),
        "too long": f"{share(sum(len(u.tokens) > MAX_LENGTH - 2 for u in utterances))} "
        f"have over {MAX_LENGTH - 2} tokens, and are cut in training",
        "tagged": f"{share(tagged)}, by {corpus.tagger}" if corpus.tagger else no_tags,
        "relations": share(parsed) if parsed else "",
        "morphology": share(inflected) if inflected else "",
        "timed": share(timed),
        "images": f"{len(images):,}, for {share(shown)}" if images else "",
    }
    yield from (f"  {name:<14} {value}" for name, value in rows.items() if value)


def _speaker_table(speakers: list[dict[str, Any]]) -> list[str]:
    layout = "{:<12} {:<16} {:>10} {:>10} {:>10} {:>12}"
    rows = [layout.format("code", "role", "utterances", "tokens", "kept", "kept tokens")]
    for row in speakers:
        numbers = (f"{row[column]:,}" for column in _COUNTS)
        rows.append(layout.format(row["speaker"] or "-", row["role"] or "-", *numbers))
    lines = ["Speakers", *indented(rows, "corpus.json", 1 + 2 * _MOST_SHOWN)]
    if any(not row["kept_utterances"] and row["role"] != "Target_Child" for row in speakers):
        lines.append("  --speakers all keeps everyone but the child; --speakers parents,ROLE adds one.")
    return lines


def _born_apart(records: Sequence[Record]) -> list[str]:
    """Return the children for whom over a tenth of the sessions imply an unusual date of birth."""
    births: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for child, _, born in {(record.child, record.session, record.born) for record in records}:
        if born and " & " not in child:
            births[child].append(born)
    pooled = []
    for child, spans in sorted(births.items()):
        earliest, latest = sorted(spans)[len(spans) // 2]
        apart = sum(max(first - latest, earliest - last) > _SLACK_MONTHS for first, last in spans)
        # A few are allowed, as a long study such as Brown's Sarah has a mistyped year or two.
        if 10 * apart > len(spans):
            pooled.append(child)
    return pooled
