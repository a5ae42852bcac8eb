"""Labels in text, subtitles and tables, and who a CHAT transcript is about."""

import pytest

TURNS = [("Mom", "look here"), ("Child", "ba"), ("Mom", "Listen: a ball"), ("Dad", "2 balls")]
HEARD = [("look here", "Mom"), ("listen : a ball", "Mom"), ("2 balls", "Dad")]


def srt(lines):
    return "".join(
        f"{n}\n00:00:{n:02},000 --> 00:00:{n:02},900\n{line}\n\n" for n, line in enumerate(lines, 1)
    )


CONTAINERS = {
    "a.txt": "\n".join,
    "a.srt": srt,
    "log.txt": lambda lines: "".join(f"[00:0{n}.000 --> 00:0{n}.900]  {x}\n" for n, x in enumerate(lines)),
    "spans.txt": lambda lines: "".join(f"{n}.250 {n}.900 {line}\n" for n, line in enumerate(lines)),
    "a.tsv": lambda lines: "start\tend\ttext\n" + "".join(f"0\t900\t{line}\n" for line in lines),
}


def said(result):
    return list(zip(result.texts, result.each("speaker"), strict=True))


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize(
    "form", ["{}: {}", "[{}] {}", "({}) {}", "[{}]: {}", "{} - {}", "{} (softly): {}", "**{}:** {}"]
)
def test_every_form_of_label_in_every_kind_of_file(read, name, form):
    assert said(read(name, CONTAINERS[name]([form.format(*turn) for turn in TURNS]), strict=True)) == HEARD


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize(
    ("form", "speaker"), [("(speaker {}) {}", "speaker 0"), ("SPEAKER_0{} {}", "SPEAKER_00")]
)
def test_numbered_speakers(read, name, form, speaker):
    lines = [form.format(*turn) for turn in [(0, "look [laughs]"), (1, "ba"), (0, "yes")]]
    assert said(read(name, CONTAINERS[name](lines), speakers=(speaker,))) == [
        ("look", speaker),
        ("yes", speaker),
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Mom: one\ntwo\nChild: ba\nda\nMom: three\n"),
        ("a.txt", "[Mom]\none\ntwo\n[Child]\nba\nda\n[Mom]\nthree\n"),
        ("a.txt", "Mom  0:01\none\ntwo\n\nChild  0:05\nba\nda\n\nMom  0:09\nthree\n"),
        ("a.srt", srt(["Mom: one", "two", "Child: ba", "da", "Mom: three"])),
        ("a.srt", srt(["Mom:", "one", "two", "[Child]", "ba", "da", "Mom:\nthree"])),
        ("a.srt", srt(["<v Mom>one", "two", "<v Child>ba", "da", "<v Mom>three"])),
        ("a.csv", "speaker,text\nMom,one\n,two\nChild,ba\n,da\nMom,three\n"),
    ],
)
def test_a_speaker_named_only_at_a_change_goes_on(read, name, content):
    result = read(name, content)
    assert said(result) == [("one", "Mom"), ("two", "Mom"), ("three", "Mom")]
    assert result.summary["dropped"] == {"speaker not selected": 2}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.srt", srt(["Mom: one", "- ba", "da"])),
        ("a.csv", "speaker,text\nMom,one\nNA,ba\n,da\n"),
        ("a.csv", "session,speaker,text\n1,Mom,one\n2,,ba\n2,,da\n"),
        ("a.json", '[{"speaker": "Mom", "text": "one"}, {"text": "ba"}, {"text": "da"}]'),
    ],
)
def test_an_unknown_speaker_is_not_taken_for_the_one_above(read, name, content):
    result = read(name, content)
    assert result.texts == ["one"] and "unlabelled" in result.warnings


@pytest.mark.parametrize("line", ["[Ada] ba", "Ada: ba", "Mommy - come here"])
def test_a_prefix_that_may_be_a_label_is_pointed_out(read, line):
    result = read("a.txt", f"one\ntwo\n{line}\nthree\n")
    assert set(result.each("speaker")) == {""} and "may name speakers" in result.warnings


def test_notes_and_speech_are_no_labels(read):
    lines = [
        "[Laughs] one",
        "(Singing) two",
        "[MUSIC] three",
        "[to child] four",
        "Look: five",
        "1 2 3 go",
        "Oh - six",
    ]
    result = read("a.txt", "\n".join(lines))
    assert result.texts == ["one", "two", "three", "four", "look : five", "1 2 3 go", "oh - six"]
    assert set(result.each("speaker")) == {""} and "may name" not in result.warnings


def test_a_name_beside_known_labels_is_a_speaker(read):
    result = read("a.txt", "[Mom] one\n[Ada] ba\n[Mom] two\n[Laughs] three\n")
    assert result.texts == ["one", "two", "three"] and "left out: Ada" in result.warnings


def test_one_stray_label_does_not_lose_the_file(read):
    assert read("a.srt", srt(["one", "two", "CHILD: ba", "three", "four"])).texts == [
        "one",
        "two",
        "three",
        "four",
    ]


def test_the_only_child_is_the_target_whatever_its_code(read, chat):
    text = chat("hi .", "*ADA:\tba .").replace("CHI", "ADA").replace("Target_Child", "Child")
    assert read("a.cha", text, speakers=("all",)).each("tokens", "child", "age_months") == [
        (("hi", "."), "Tavi", pytest.approx(18.49, abs=0.01))
    ]
    assert read("a.csv", "who,role,text\nA,Aunt,hi\nB,Child,ba\n", speakers=("all",)).texts == ["hi"]


def test_to_one_target_child_the_other_is_a_speaker(prepared, cases):
    path = cases / "formats/two_targets.cha"
    assert prepared(path, child=("bo",), speakers=("all",)).each("speaker") == ["MOT", "CHI", "MOT"]
    assert set(prepared(path, child=("Ada",)).each("child", "age_months")) == {("Ada", 48)}
    assert "pooled: Ada, Bo" in prepared(path).warnings


@pytest.mark.parametrize("folder", ["30mo", "2;06", "2y6m", "18 months", "age_2", "020600", "2y/visit1"])
def test_a_folder_named_for_an_age_is_no_child(read, chat, folder):
    assert read(f"Ada/{folder}/a.cha", chat("hi .", child="")).each("child") == ["Ada"]


def test_rounded_ages_and_a_mistyped_year_are_still_one_child(prepared, write, chat):
    for month, name in enumerate(
        ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV"]
    ):
        age = "2;" if month == 9 else f"2;{month}."
        path = write(f"Ada/{name}.cha", chat(f"@Date:\t20-{name}-{2001 + (month == 3)}", "hi .", age=age))
    assert "pooled" not in prepared(path.parent).warnings


def test_display_names_of_any_shape(read):
    names = ["So Yeon", "Pat and Sam", "Dr. Jo O'Neil (she/her)", "pat's iPhone", "李明", "Sample, Pat"]
    assert said(read("a.srt", srt([f"{name}: hi" for name in names]))) == [("hi", name) for name in names]
