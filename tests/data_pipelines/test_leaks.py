"""Nothing that is held out is trained on, and what was lost or assumed reaches the report."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from data_pipelines import open_corpus
from data_pipelines.summary import corpus_caveats, split_text
from data_pipelines.vision.clips import frame_times
from jaxchild import InputError
from jaxchild.data.corpus import as_stored

WORDS = ["the", "a", "you", "it", "is", "look", "ball", "cup", "dog", "red", "big", "go", "see", "that"]


def speech(seed, count=60):
    draw = random.Random(seed)
    return [" ".join(draw.choices(WORDS, k=5)) + " ." for _ in range(count)]


def timed(sessions, count):
    """Rows out of order, with uneven gaps and lengths, so that some long utterances span others."""
    draw, rows = random.Random(0), []
    for session in range(sessions):
        start = 0
        for text in speech(session, count):
            start += draw.choice([1, 2, 3, 9])
            rows.append(f"s{session},MOT,{start},{start + draw.choice([1, 2, 2, 20])},{text}")
    return "\n".join(["session,speaker,start,end,text", *draw.sample(rows, len(rows))])


def closest_frames(corpus):
    times = {True: [], False: []}
    for each in corpus.utterances:
        times[each.split == "train"] += [
            1e6 * int(each.session[1:]) + t for t in frame_times(each.start, each.end)
        ]
    trained, held_out = np.sort(times[True]), np.array(times[False])
    after = np.searchsorted(trained, held_out).clip(1, len(trained) - 1)
    return np.minimum(abs(trained[after] - held_out), abs(trained[after - 1] - held_out)).min()


@pytest.mark.parametrize(("sessions", "count", "seed"), [(1, 100, 0), (1, 2000, 1), (4, 500, 2), (50, 40, 3)])
def test_no_held_out_frame_is_within_30_seconds_of_training(read, sessions, count, seed):
    result = read("t.csv", timed(sessions, count), seed=seed)
    sizes, total = Counter(result.each("split")), sessions * count
    assert closest_frames(result.corpus) > 30
    assert sizes["val"] == sizes["test"] == total // 20
    assert sizes["train"] + sum(result.summary["dropped"].values()) == 0.9 * total
    assert sizes["train"] > 0.85 * total - 10
    assert "within 30 s of one in training" in split_text(result.corpus)


def test_the_random_split_stays_the_papers_and_a_run_on_it_goes_on(write, prepared, tmp_path):
    path = write("t.csv", timed(1, 100))
    paper, default = prepared(path, split="random").corpus, open_corpus(path)
    tested = [number for number, each in enumerate(paper.utterances) if each.split == "test"]
    assert tested == sorted(np.random.RandomState(0).permutation(100)[95:])
    assert "Sessions are shared" in split_text(paper) and "seconds from a training frame" in split_text(paper)
    paper.save(tmp_path / "run/corpus")
    replace(paper, utterances=paper.utterances[1:]).save(tmp_path / "other/corpus")
    assert as_stored(default, tmp_path / "new", tmp_path / "other") is default
    assert as_stored(default, tmp_path / "run") == paper
    asked = prepared(path, split="stretches").corpus
    assert as_stored(asked, tmp_path / "run") is asked


def test_a_recording_too_short_for_the_gap_is_refused(write):
    rows = (f"{second},{second + 1},{text}" for second, text in enumerate(speech(0, 40)))
    with pytest.raises(InputError, match=r"30 s from training.*--split random"):
        open_corpus(write("t.csv", "\n".join(["start,end,text", *rows])))


def test_two_transcripts_of_one_video_share_its_clock(prepared, write, chat, tmp_path):
    for part in range(2):
        lines = (
            f"{text} \x15{4000 * n + part}_{4000 * n + 900}\x15" for n, text in enumerate(speech(part, 150))
        )
        write(f"s0{'0' * part}.cha", chat("@Media:\tvisit, video", *lines))
    assert closest_frames(prepared(tmp_path).corpus) > 30


def test_exact_copies_leave_the_corpus_as_it_was(prepared, write, chat, tmp_path):
    for number in range(3):
        write(f"s{number}.cha", chat(*speech(number)))
    write("short.cha", chat("hi ."))
    write("shorter.cha", chat("hi .", age="2;00.00"))
    clean = prepared(tmp_path)
    write("s0 (1).cha", chat(*speech(0)))
    write("Copy of short.cha", chat("hi ."))
    write("s1_windows.cha", chat("@Comment:\tchecked", *speech(1)).replace("\n", "\r\n"))
    result = prepared(tmp_path)
    assert result.corpus.utterances == clean.corpus.utterances and len(clean.texts) == 182
    assert corpus_caveats(result.corpus) == ["Exact copies of other transcripts were left out (3)."]


LINES = speech(0)
NEAR_COPIES = {
    "a word": ["kitty .", *LINES[1:]],
    "every third line": [line if number % 3 else f"oh {line}" for number, line in enumerate(LINES)],
    "half": LINES[:30],
    "more": [*speech(9, 300), *LINES],
    "other breaks": [f"{a[:-1]}{b}" for a, b in zip(LINES[::2], LINES[1::2], strict=True)],
}


@pytest.mark.parametrize("change", NEAR_COPIES)
def test_a_near_copy_is_refused_by_name(prepared, write, chat, tmp_path, change):
    for name, lines in {"a": LINES, "a2": speech(1), "a_checked": NEAR_COPIES[change]}.items():
        write(f"{name}.cha", chat(*lines))
    with pytest.raises(InputError, match="nearly the same") as refusal:
        prepared(tmp_path)
    assert [f"{name}.cha" in str(refusal.value) for name in ("a", "a_checked", "a2")] == [True, True, False]
    assert "Nearly identical" in corpus_caveats(prepared(tmp_path, keep_similar=True).corpus)[0]


def test_a_transcript_pasted_twice_is_refused_and_shared_phrases_are_not(prepared, read, write, chat):
    with pytest.raises(InputError, match=r"a\.cha holds its text twice"):
        read("a.cha", chat(*LINES, *LINES))
    sessions = [write(f"{n}.cha", chat(*random.Random(n).choices(LINES[:12], k=200))) for n in range(4)]
    assert len(prepared(*sessions).texts) == 800


def test_overlapping_exports_hold_each_row_once(prepared, write):
    rows = [f"{number},7,Mother,{text}" for number, text in enumerate(LINES)]
    header = "id,transcript_id,speaker_role,gloss"
    parts = [write(f"{n}.csv", "\n".join([header, *part])) for n, part in enumerate((rows[:35], rows[25:]))]
    assert prepared(*parts).texts == LINES


def test_a_small_loss_is_kept_for_the_report_and_through_a_second_prepare(prepared, write, chat, tmp_path):
    for number in range(11):
        write(f"in/{number}.cha", chat(*speech(number, 9), "a [ b .", child="Ada" if number else "Ben"))
    write("in/lost.cha", b"\0\1")
    expected = [
        "1 of 12 files could not be read, and the corpus lacks them.",
        "11 of 110 utterances could not be read, and the corpus lacks them.",
        "The input of 2 children was pooled: Ada, Ben.",
    ]
    prepared(tmp_path / "in").corpus.save(tmp_path / "out")
    assert corpus_caveats(prepared(tmp_path / "out").corpus) == expected
    assert corpus_caveats(prepared(tmp_path / "out", child=("Ada",)).corpus) == expected[:2]
    with pytest.raises(InputError, match=r"11 of 110 utterances .* more than 9%.*0\.cha:17"):
        prepared(tmp_path / "in", max_lost=9)


def test_a_transcript_without_speakers_is_said_to_hold_the_childs_speech(read):
    corpus = read("a.txt", "\n".join(LINES)).corpus
    [caveat] = corpus_caveats(corpus)
    assert "60 of 60 utterances" in caveat and "the child's own speech" in caveat
    assert "Sessions are shared" in split_text(corpus) and "frame" not in split_text(corpus)


def test_a_sorted_copy_is_a_copy(write, prepared, tmp_path):
    write("a.txt", "\n".join(speech(0)))
    write("a_sorted.txt", "\n".join(sorted(speech(0))))
    assert prepared(tmp_path).texts == speech(0)


def varied(seed, count):
    draw = random.Random(seed)
    return [" ".join(f"w{draw.randrange(300)}" for _ in range(4)) + " ." for _ in range(count)]


LONG = varied(0, 200)
RECODED = [
    " ".join(
        word if word == "." or (4 * row + place) % 5 else "eh" for place, word in enumerate(line.split())
    )
    for row, line in enumerate(LONG)
]


def test_a_second_coding_is_refused(write, prepared):
    files = [LONG, varied(1, 200), RECODED]
    paths = [write(f"{number}.txt", "\n".join(lines)) for number, lines in enumerate(files)]
    with pytest.raises(InputError, match=r"0\.txt holds 40% of .*2\.txt"):
        prepared(*paths)
    assert len(prepared(*paths, keep_similar=True).texts) == 600


def test_a_book_may_be_read_again(write, prepared):
    paths = [write(f"{n}.txt", "\n".join([*varied(n, 200), *varied(5, 40)])) for n in (0, 1)]
    assert len(prepared(*paths).texts) == 480


def test_a_table_of_several_clocks_is_told_to_name_its_sessions(write, prepared):
    rows = (f"{day},{n},{n + 1},{text}" for day in range(20) for n, text in enumerate(speech(day, 30)))
    path = write("t.csv", "\n".join(["day,start,end,text", *rows]))
    with pytest.raises(InputError, match=r"too close together.*--column session=NAME.*--split random"):
        open_corpus(path)
    assert set(prepared(path, column={"session": "day"}).each("split")) == {"train", "val", "test"}


@pytest.mark.parametrize("apart", [0, 60_000])
def test_a_templates_link_joins_no_recordings_and_a_real_one_does(prepared, write, chat, tmp_path, apart):
    for part in range(20):
        starts = range(apart * part, apart * part + 60_000, 2000)
        lines = (f"{text} \x15{t}_{t + 1500}\x15" for t, text in zip(starts, speech(part, 30), strict=True))
        write(f"s{part}.cha", chat("@Media:\tvideo, video", *lines))
    result = prepared(tmp_path)
    assert len(result.corpus.provenance["media"]) > 15 if apart else not result.corpus.provenance["media"]
    assert set(result.each("split")) == {"train", "val", "test"} and (apart or len(result.texts) == 600)
