import datetime
import json

import openpyxl
import pytest

from jaxchild import InputError

SHEET = """Time,Speaker,Utterance,Video Name
{},Mom,"Look, a ball. It’s red!",S_01.avi
{},S,ba,
{},the mom,[laughs] look at the ball [claps],
{},papa,NA,
{},M,a (inaudible word) café *sings* inaudible,
"""
TIMES = ("0:05", "0:12", "2:30", "3:00", "25:07")
CLEAN = SHEET.format(*TIMES)
EXPECTED = [
    (("look", ",", "a", "ball", "."), 5, 8.5, "S_01"),
    (("it", "'s", "red", "!"), 8.5, 12, "S_01"),
    (("look", "at", "the", "ball"), 150, 180, "S_01"),
    (("na",), 180, 1507, "S_01"),
    (("a", "<unk>", "café", "<unk>"), 1507, None, "S_01"),
]


def with_delimiter(mark):
    return CLEAN.replace(",", mark).replace(f"Look{mark}", "Look,")


SHEETS = {
    "clean.csv": CLEAN,
    "windows.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mac.csv": CLEAN.replace("\n", "\r"),
    "semicolons.csv": "sep=;\n" + with_delimiter(";"),
    "unicode.txt": with_delimiter("\t").encode("utf-16"),
    "title.csv": "Transcript,,,\n\n" + CLEAN.replace("ba,\n", "ba,\n,,,\n\n"),
    "headers.csv": CLEAN.replace("Time,Speaker,Utterance,Video Name", " TIME, speaker ,utterance,video_name"),
    "typed.csv": SHEET.format("0;05", '"0,12"', "2.3", "3", "25:07-25:10"),
    "hours.csv": SHEET.format("0:05:00", "00:12:00", "2:30:00", "3:00:00", "25:07:00"),
    "am.csv": SHEET.format("12:05:00 AM", "12:12:00 AM", "2:30:00 AM", "3:00:00 AM", "25:07:00"),
    "true_hours.csv": SHEET.format("0:00:05", "0:00:12", "0:02:30", "0:03:00", "0:25:07"),
    "days.csv": SHEET.format("0.003472222", "0.008333333", "0.104166667", "0.125", "1.046527778"),
}


@pytest.mark.parametrize("name", SHEETS)
def test_saycam_sheet_however_it_was_saved(read, name):
    result = read(name, SHEETS[name], strict=True)
    assert result.each("tokens", "start", "end", "session") == EXPECTED
    assert result.corpus.provenance["formats"] == {"saycam": 1}


@pytest.mark.parametrize(
    "times",
    [
        TIMES,
        (0.05, 0.12, 2.3, 3, 25.07),
        (*(datetime.time(*t) for t in [(0, 5), (0, 12), (2, 30), (3, 0)]), datetime.timedelta(minutes=1507)),
    ],
)
def test_saycam_workbook(prepared, tmp_path, times):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("visit")
    rows = [line.split("\t") for line in with_delimiter("\t").replace('"', "").splitlines()]
    for row in [["A title"], rows[0], *([time, *row[1:]] for time, row in zip(times, rows[1:], strict=True))]:
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    assert prepared(tmp_path / "a.xlsx", strict=True).each("tokens", "start", "end", "session") == EXPECTED


@pytest.mark.parametrize("time", ["2-Mar", "02.03.2024", "2:75", "soon", "0:01"])
def test_a_wrong_saycam_time_is_reported_and_the_text_stays(read, time):
    result = read("a.csv", CLEAN.replace("2:30", time))
    assert result.each("tokens") == [row[0] for row in EXPECTED]
    assert len(result.damage) == 1 and "a.csv:4: " in result.damage[0]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("Mom,look, a ball", "more cells"),
        ('Mom,"look a ball', "quotation mark"),
        ("Mom,#NAME?", "spreadsheet"),
    ],
)
def test_a_broken_row_costs_only_itself(read, row, cause):
    result = read("a.csv", f'speaker,text\nMom,one\n{row}\nMom,two\nMom,"three, four"\n')
    assert result.texts == ["one", "two", "three , four"]
    assert "a.csv:3: " in result.damage[0] and cause in result.damage[0]
    assert result.summary["dropped"] == {"damaged": 1}


def test_two_stray_quotes_do_not_swallow_the_rows_between(read):
    result = read("a.csv", 'speaker,text\nMom,"one\nChild,ba\nMom,two\nMom,three"\n')
    assert result.texts == ["two", 'three "']
    assert "a.csv:2: " in result.damage[0]


def test_quotations_and_line_breaks_in_speech(read):
    result = read(
        "a.tsv", 'speaker\ttext\nMom\t"moo" says the cow\nMom\t"one\ntwo"\nMom\tnull\n', strict=True
    )
    assert result.texts == ['" moo " says the cow', "one two", "null"]
    assert read("b.csv", "text\nlook, a ball\n", strict=True).texts == ["look , a ball"]


def test_a_table_cut_in_its_last_row(read):
    result = read("a.csv", "speaker,text,start\nMom,one,1\nMom,and the bi")
    assert result.texts == ["one"]
    assert "a.csv:3: " in result.damage[0]


OWN = {
    "Wer": "Mama",
    "Was": "Guck mal",
    "Kind": "Tavi",
    "Alter": 61,
    "Von": 1500,
    "Bis": 2750,
    "Film": "a.mp4",
}


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv", ";".join(OWN) + "\n" + ";".join(map(str, OWN.values()))), ("a.jsonl", json.dumps(OWN))],
)
def test_columns_can_be_named(read, name, content):
    with pytest.raises(InputError, match="--column text=NAME"):
        read(name, content)
    columns = dict(zip(("speaker", "text", "child", "age", "start", "end", "session"), OWN, strict=True))
    result = read(name, content, column=columns, age_unit="days", time_unit="ms", language="de")
    assert result.each("tokens", "child", "age_months", "start", "end", "session") == [
        (("guck", "mal"), "Tavi", pytest.approx(2.004, abs=1e-3), 1.5, 2.75, "a")
    ]
    with pytest.raises(InputError, match="no column is called 'Who'"):
        read(name, content, column=columns | {"speaker": "Who"})


@pytest.mark.parametrize(
    ("header", "cell", "seconds"),
    [
        ("start", "1200,5", 1200.5), ("start", "1,200.5", 1200.5), ("start", "1.200,5", 1200.5),
        ("start", "1 200", 1200), ("start", "20:00.5", 1200.5), ("Onset (ms)", "1500", 1.5),
        ("start", "1:00:02", 3602), ("start", "NA", None),
    ],
)  # fmt: skip
def test_times(read, header, cell, seconds):
    assert read("a.tsv", f"text\t{header}\nhi\t{cell}\n", strict=True).each("start") == [seconds]


@pytest.mark.parametrize(
    ("header", "cell", "cure"),
    [("start", "1,200", "thousands"), ("time", "2.3", "saycam"), ("age", "2", "--age-unit")],
)
def test_an_ambiguous_number_is_not_guessed(read, header, cell, cure):
    result = read("a.tsv", f"text\t{header}\nhi\t{cell}\n")
    assert result.each("start", "age_months") == [(None, None)]
    assert cure in result.warnings


@pytest.mark.parametrize(("header", "cure"), [("utterance,text", "could each"), ("text,Text", "two columns")])
def test_an_ambiguous_column_is_not_guessed(read, header, cure):
    with pytest.raises(InputError, match=cure):
        read("a.csv", f"{header}\n1,hi\n")


def childes_db(age):
    return (
        "gloss,type,part_of_speech,speaker_role,transcript_id,target_child_name,target_child_age,media_start\n"
        f"what's that xxx,question,pro:int pro:dem,Mother,7,Tavi,{age},NA\n"
        f"the the ice+cream,imperative_emphatic,det:art n,Father,7,Tavi,{age},1.5\n"
        f"nan,trail off,n,Mother,7,Tavi,{age},NA\nball,declarative,n,Target_Child,7,Tavi,{age},NA\n"
    )


@pytest.mark.parametrize("age", [730.5, 24])
def test_childes_db_in_days_or_months(read, age):
    result = read("a.csv", childes_db(age), strict=True)
    assert result.texts == ["what 's that <unk> ?", "the the ice cream !", "nan ."]
    assert result.each("tags") == [
        ("function", "verb", "function", "other", "other"),
        None,
        ("noun", "other"),
    ]
    assert set(result.each("age_months", "child", "session")) == {(24, "Tavi", "7")}
    assert result.each("start") == [None, 1.5, None]


def test_childes_db_ages_that_could_be_either(read):
    with pytest.raises(InputError, match="--age-unit"):
        read("a.csv", childes_db(120))
    assert set(read("a.csv", childes_db(120), age_unit="months").each("age_months")) == {120}


@pytest.mark.parametrize("last", ["Total,,", ",Total,", "TOTAL:,2,4.5"])
def test_a_closing_row_of_totals_is_not_speech(read, last):
    found = read("a.csv", f"start,text,end\n1,look,2\n3,a ball,4\n{last}\n")
    assert found.texts == ["look", "a ball"] and not found.damage
    assert "a.csv:4" in found.warnings and "row of totals" in found.warnings


def test_total_is_speech_if_someone_says_it(read):
    assert read("a.csv", "speaker,text\nMOT,look\nMOT,Total\n").texts == ["look", "total"]
    assert read("b.csv", "start,text\n1,Total\n2,look\n").texts == ["total", "look"]
