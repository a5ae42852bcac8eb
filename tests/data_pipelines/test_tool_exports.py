"""What recognisers and annotation tools write, beyond the files in tests/cases/formats."""

import json

import pytest

from jaxchild import InputError

TIMED = [("look here", 1.25, 3), ("a ball", 61, 62.5)]
SEGMENTS = [
    {"start": start, "end": end, "text": f" {text}", "words": [{"word": "x"}]} for text, start, end in TIMED
]


def rows(form, header=""):
    """In `form`, t is the text and n its number; s, ms and c (a clock) each hold start, end and duration."""
    for n, (text, start, end) in enumerate(TIMED):
        s = (float(start), float(end), end - start)
        clock = [f"00:{time // 60:02.0f}:{time % 60:06.3f}" for time in s]
        header += form.format(t=text, n=n, s=s, ms=[round(1000 * time) for time in s], c=clock) + "\n"
    return header


SHORT_GRID = (
    'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n63\n<exists>\n4\n'
    '"IntervalTier"\n"Mother"\n0\n63\n3\n1.25\n3\n"look\nhere"\n3\n61\n""\n61\n62.5\n"a ball"\n'
    '"TextTier"\n"beeps"\n0\n63\n1\n2\n"beep"\n'
    '"IntervalTier"\n"Mother - words"\n0\n63\n1\n1.25\n2\n"look"\n'
    '"IntervalTier"\n"Child"\n0\n63\n1\n4\n5\n"ba"'
)
FILES = {
    "whisperx.json": json.dumps({"segments": SEGMENTS, "word_segments": [{"word": "x"}]}, indent=1),
    "one_line.txt": json.dumps({"text": "look here a ball", "segments": SEGMENTS}),
    "segments.jsonl": "\n".join(json.dumps({**each, "tokens": [1, 2]}) for each in SEGMENTS),
    "cpp.json": json.dumps(
        {"transcription": [{"offsets": {"from": 1000 * a, "to": 1000 * b}, "text": t} for t, a, b in TIMED]}
    ),
    "chunks.json": json.dumps(
        {"text": "", "chunks": [{"timestamp": [a, b], "text": t} for t, a, b in TIMED]}
    ),
    "cpp.txt": rows(
        "[{c[0]} --> {c[1]}]   {t}", "whisper_init: loading\nDetected language: English\nmain: go\n"
    ),
    "faster.txt": rows("[{s[0]:.2f}s -> {s[1]:.2f}s] {t}"),
    "audacity.txt": rows("{s[0]:f}\t{s[1]:f}\t{t}"),
    "diarized.txt": rows("{ms[0]} {ms[1]} SPEAKER_01 {t}"),
    "ms.csv": rows("{ms[0]},{ms[1]},{t}", "onset,offset,text\n"),
    "seconds.tsv": rows("{s[0]}\t{s[1]}\t{t}", "start\tend\ttext\n"),
    "elan_all.txt": rows(
        "Mother\t\t{c[0]}\t{s[0]}\t{ms[0]}\t{c[1]}\t{s[1]}\t{ms[1]}\t{c[2]}\t{s[2]}\t{ms[2]}\t{t}"
    ),
    "elan.tsv": rows("FA1\tFA1\t{ms[0]}\t{ms[1]}\t{ms[2]}\t{t}\nxds@FA1\tFA1\t{ms[0]}\t{ms[1]}\t{ms[2]}\tC"),
    "elan.csv": rows('"Mother",{s[0]},{s[1]},"{t}"\n"gaze",{s[0]},{s[1]},"left"'),
    "short.TextGrid": SHORT_GRID,
    "utf16.txt": SHORT_GRID.replace("\n", "\r\n").encode("utf-16"),
    "datavyu.csv": rows(
        "m;{t};{n};{ms[0]};{ms[1]};0;5;9;x\nb;ba;1{n};1;2;;;;\n;;;;;1;5;9;y",
        "speech.source_mb;speech.content;speech.ordinal;speech.onset;speech.offset;g.ordinal;g.onset;g.offset;g.kind\n",
    ),
    "by_frame.csv": rows(
        "{n},{ms[0]},{ms[1]},m,{t}\n" * 2, "t.ordinal,t.onset,t.offset,t.source,t.content\n"
    ),
    "childproject.csv": rows(
        "{t} [=! softly],FEM,NA,{ms[0]},{ms[1]}\nba,CHI,NA,1,2",
        "transcription,speaker_type,speaker_id,segment_onset,segment_offset\n",
    ),
    "words.csv": rows(
        "v{n},0,{t},a,{s[0]},NA,FEM\nv{n},0,{t},b,NA,{s[1]},FEM\nv{n},1,ba,ba,70,71,KCHI",
        "video_id,utterance_id,utterance,token,token_start_time,token_end_time,speaker\n",
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_the_same_speech_from_every_tool(read, name):
    result = read(name, FILES[name], strict=True)
    assert [(text, *times) for text, times in zip(result.texts, result.times, strict=True)] == TIMED


def test_a_folder_of_json_leaves_its_metadata_alone(prepared, write):
    write("a/notes.txt", "not speech")
    write("a/about.json", '{"text": "not speech"}')
    assert prepared(write("a/visit.json", FILES["whisperx.json"]).parent).texts == ["look here", "a ball"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.TextGrid", SHORT_GRID[:-6], "cut short"),
        ("a.TextGrid", SHORT_GRID[:150], "cut short"),
        ("a.TextGrid", SHORT_GRID[:55], "not a whole TextGrid"),
        ("a.json", FILES["whisperx.json"][:-30], r"a\.json:\d+: not valid JSON"),
        ("a.json", "[" * 100_000, "50 levels"),
        ("a.csv", "a.ordinal,a.onset,a.offset,a.foo\n0,1,2,hi\n", r"--column text=NAME, from: a\.foo"),
    ],
)
def test_what_is_cut_short_or_unclear_is_refused(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


def test_highlights_of_what_is_said_twice_without_a_pause(read):
    cues = ["no no", "<u>no</u> no", "no <u>no</u>", "no no", "<u>no</u> no", "no no", "no <u>no</u>"]
    text = "WEBVTT\n\n" + "".join(
        f"00:0{i}.000 --> 00:0{i + 1}.000\n[Mom]: {x}\n\n" for i, x in enumerate(cues)
    )
    assert read("a.vtt", text).each("tokens", "start", "end") == [(("no", "no"), 0, 3), (("no", "no"), 3, 7)]


def test_elan_times_with_a_fraction_and_a_video_that_is_listed_last(read, cases):
    lines = (cases / "formats/elan_origin.eaf").read_text().split("\n")
    lines[3], lines[4] = lines[4], lines[3]
    result = read("a.eaf", "\n".join(lines).replace('"1000"', '"1000.5"').replace('"6000"', '"soon"'))
    assert result.times == [(13.5005, 14.9), (16.7, None)]
    assert "a.eaf:10: the TIME_VALUE 'soon'" in result.damage[0]


def test_chats_notation_in_a_table(read):
    assert read("a.csv", "text\n0.\n&=sighs hi (waves)\n0\n").texts == ["hi", "0"]
    assert read("a.csv", "text\n<a b> [/] a doggie@c .\n(be)cause &-um .\n").texts == [
        "a b a doggie .",
        "because um .",
    ]


def test_a_sample_of_babylm_that_starts_in_the_middle(read, cases):
    text = "[waves]\n*GRA:\thello\n*MOT:\tbye\n" + (cases / "formats/babylm.train").read_text()
    result = read("sample.txt", text.removesuffix("!\n"), strict=True)
    assert result.each("child", "age_months") == [(None, None), *[("Ada", 27)] * 2, *[("Ben", 18)] * 2]
    assert len(set(result.each("session"))) == 3


@pytest.mark.parametrize(
    ("times", "seconds"),
    [
        ("0.05 0.125 4.1", [5, 180, 250]),
        ("0.003472222 0.104166667 0.25", [5, 150, 360]),
        ("0.25 0.104166667 0.25 7", [25, 150, 360, 420]),
        ("0 1 0.104166667", [0, 60, 150]),
    ],
)
def test_only_the_saycam_times_that_were_rewritten_are_converted(read, times, seconds):
    lines = "".join(f"{time},M,hi,\n" for time in times.split())
    assert read("a.csv", f"Time,Speaker,Utterance,Video Name\n{lines}", strict=True).each("start") == seconds


def test_remarks_among_several_saycam_videos(read):
    names = ["S_01", "cont.", "S_02.avi (dark)", "2", "S_03"]
    lines = "".join(f"0:0{n},M,hi,{name}\n" for n, name in enumerate(names))
    result = read("a.csv", f"Time,Speaker,Utterance,Video Name\n{lines}")
    assert result.each("session") == ["S_01", "S_01", "S_02", "S_02", "S_03"]


def test_milliseconds_that_a_spreadsheet_grouped(read):
    table = "segment_onset;segment_offset;transcription\n900;120.400;hi\n"
    assert read("a.csv", table).times == [(0.9, 120.4)]


def test_what_was_copied_from_a_terminal_or_a_word_processor(read):
    text = "```\n\x1b[32m[00:01.000\xa0--> 00:02.000]\x1b[0m  [Mom]: hi\n```\n"
    assert read("a.txt", text, strict=True).each("tokens", "speaker", "end") == [(("hi",), "Mom", 2)]


def test_a_wrong_time_in_elans_export_costs_only_itself(read):
    result = read("a.txt", "Ada\t\tsoon\t2,5\tone\nAda\t\t3,0\t4,5\ttwo\nChild\t\t5,0\t6,5\tba\n")
    assert (result.texts, result.times) == (["two", "one"], [(3, 4.5), (None, 2.5)])
    assert "a.txt:1: " in result.damage[0]


def test_a_quotation_over_two_of_whispers_rows(read):
    result = read("a.tsv", 'start\tend\ttext\n0\t900\t"Moo\n900\t2000\tmoo," it says\n', strict=True)
    assert result.texts == ['" moo', 'moo , " it says']


@pytest.mark.parametrize("line", ['a.jpg#0,"A dog, wet"', '"a.jpg#0"\t"A dog, wet"', " a.jpg#0 \tA dog, wet"])
def test_captions_that_a_spreadsheet_saved(read, line):
    assert read("a.txt", line, strict=True).each("tokens", "images") == [
        (("a", "dog", ",", "wet"), ("a.jpg",))
    ]


def test_a_json_list_named_as_json_lines(read):
    assert read("a.jsonl", json.dumps(SEGMENTS, indent=1), strict=True).texts == ["look here", "a ball"]
