import pytest

from jaxchild import InputError
from jaxchild.data.text import MAX_NESTING, decode, parse_json, parse_toml, read_json, read_text, read_toml

TEXT = "one\ncafé “two”\n"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_unicode_is_read_without_a_word(encoding, end, caplog):
    assert decode(TEXT.replace("\n", end).encode(encoding), "a") == TEXT
    assert decode("".encode(encoding), "a") == ""
    assert not caplog.records


def test_windows_text_is_read_with_a_warning(tmp_path):
    (tmp_path / "a.txt").write_text(TEXT, "cp1252")
    with pytest.warns(UserWarning, match=r"a\.txt:2: .*Assumed cp125"):
        assert read_text(tmp_path / "a.txt") == TEXT


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("где твоя шапка?", "cp1251"), ("где твоя шапка?", "koi8-r"), ("πού είναι η μπάλα;", "cp1253"),
        ("איפה הכדור", "cp1255"), ("أين الكرة", "cp1256"),
        ("ボールはどこですか。\nMOT,おいで、ごはんを食べましょう。\nMOT,ねこがいるよ。", "shift_jis"),
        ("你的帽子在哪里", "gbk"), ("你的帽子在哪裡", "big5"), ("공이 어디 있니", "euc-kr"),
        ("да, я", "cp1251"), ("gdzie jest piłka", "cp1250"),
        ("şapkan nerede\nMOT,ağlama canım\nMOT,bak kırmızı bir top", "cp1254"),
        ("à toi, la poupée est à moi\nMOT,regarde le bébé\nMOT,ça va très bien", "cp1252"),
        ("þú ert með boltann þinn", "cp1252"),
        ("a canção não", "cp1252"), ("hyvää yötä", "cp1252"), ("kde je míček, řekni", "cp1250"),
    ],
)  # fmt: skip
def test_a_legacy_encoding_is_found_and_named(text, encoding):
    # From a single line, chardet takes the Japanese, the Turkish and the French for other encodings.
    content = f"speaker,text\nMOT,{text}\n".encode(encoding)
    with pytest.warns(UserWarning, match="a:2: not valid utf-8.*Assumed"):
        assert text in decode(content, "a")
    assert text in decode(content, "a", encoding)


@pytest.mark.filterwarnings("error")
def test_control_characters_do_not_make_text_binary():
    assert decode(b"*MOT:\thi . \x151_2\x15\n\x1a", "a") == "*MOT:\thi . \x151_2\x15\n"


def test_a_named_encoding_is_never_replaced_by_a_guess():
    with pytest.raises(InputError, match="a:2: not valid utf-8"):
        decode(TEXT.encode("cp1252"), "a", "utf-8")


def test_settings_in_utf16(tmp_path):
    (tmp_path / "a.toml").write_text("[model]\r\nname = 'é'\r\n", "utf-16")
    (tmp_path / "a.json").write_text('{"name": "é"}', "utf-16")
    assert read_toml(tmp_path / "a.toml")["model"] == read_json(tmp_path / "a.json") == {"name": "é"}


@pytest.mark.parametrize("path", [r"C:\Users\me", r"C:\new\table", r"data\train", r"My data\sarah"])
def test_a_windows_path_in_toml_gets_its_cure(path):
    with pytest.raises(InputError, match=r"a:2: .*single quotes"):
        parse_toml(f'# "C:\\old"\ndata = ["x", "{path}"]\n', "a")
    escaped = path.replace("\\", "\\\\")
    assert parse_toml(f"a = '{path}'\nb = \"{escaped}\"\n", "a") == {"a": path, "b": path}


@pytest.mark.parametrize("depth", [MAX_NESTING + 1, 100_000])
def test_deep_nesting_is_refused(depth):
    arrays = "[" * depth + "]" * depth
    for parse, text in [
        (parse_json, arrays),
        (parse_toml, f"a = {arrays}"),
        (parse_toml, "a." * depth + "a=1"),
    ]:
        with pytest.raises(InputError, match="more than 50 levels"):
            parse(text, "a")
    assert parse_json("[" * MAX_NESTING + "1" + "]" * MAX_NESTING, "a")


@pytest.mark.parametrize(("text", "line"), [('{\n"a": }', 2), ('"\\ud800"', 1), ("1" * 5000, 1)])
def test_bad_json_is_named_with_its_line(text, line):
    with pytest.raises(InputError, match=f"a:{line}: not valid JSON"):
        parse_json(text, "a")
