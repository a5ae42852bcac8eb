import json

import openpyxl
import pytest

from jaxchild import InputError
from jaxchild.evaluation import Suite, read_categories, read_suite

PAIRS = [("He goes.", "He go."), ("Well, cafés shut.", "Well, cafés shuts.")]


def sentences(suite):
    return [(pair.grammatical, pair.ungrammatical) for pair in suite.pairs]


def workbook(path, sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_every_sheet_of_a_workbook_is_read(tmp_path):
    sheets = {
        "one": [("good", "bad"), PAIRS[0]],
        "about": [("by us",)],
        "two": [("Bad", "Good"), PAIRS[1][::-1]],
    }
    with pytest.warns(UserWarning, match="sheet 'about'"):
        suite = read_suite(workbook(tmp_path / "a.xlsx", sheets))
    assert sentences(suite) == PAIRS and [pair.paradigm for pair in suite.pairs] == ["one", "two"]
    sheets = {
        name: [("word", "category"), (word, name)] for name, word in (("toys", "ball"), ("food", "pear"))
    }
    assert read_categories(workbook(tmp_path / "b.xlsx", sheets)) == {"toys": ["ball"], "food": ["pear"]}
    with pytest.raises(InputError, match=r"c\.xlsx\[two\]:2: 'ungrammatical' is missing"):
        read_suite(
            workbook(
                tmp_path / "c.xlsx", {"one": [("good", "bad"), PAIRS[0]], "two": [("good", "bad"), ("a",)]}
            )
        )


@pytest.mark.filterwarnings("ignore:.*not valid utf-8")
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'good,bad\nHe goes.,*He go.\n"Well, cafés shut.","Well, cafés *shuts."\n'),
        ("a.txt", "* He go.\nHe goes.\nWell, cafés shut.\n??Well, cafés shuts.\n"),
        ("a.csv", 'He goes.,He go.\n\n"Well, cafés shut.","Well, cafés shuts."\n'),
        ("a.csv", "*He go.;He goes.\nWell, cafés shut.;Well, cafés shuts.\n"),
        ("a.txt", "He goes.\tHe go.\nWell, cafés shut.\tWell, cafés shuts.\n"),
        ("a.tsv", "TRUE\tHe goes.\nFALSE\tHe go.\n\nTRUE\tWell, cafés shut.\nFALSE\tWell, cafés shuts.\n"),
    ],
)
def test_stars_headerless_tables_and_windows_text(tmp_path, name, content):
    (tmp_path / name).write_text(content, "cp1252")
    assert sentences(read_suite(tmp_path / name, "grammatical")) == PAIRS


def test_stars_say_the_order_only_of_the_pairs_that_have_one(tmp_path):
    (tmp_path / "a.txt").write_text("*he go\nhe goes\nwe go\n*we goes\n")
    assert sentences(read_suite(tmp_path / "a.txt")) == [("he goes", "he go"), ("we go", "we goes")]
    (tmp_path / "a.txt").write_text("*he go\nhe goes\nwe go\nwe goes\n")
    with pytest.raises(InputError, match=r"a\.txt:3: nothing says"):
        read_suite(tmp_path / "a.txt")


def test_a_star_in_python_goes_too():
    assert sentences(Suite.from_paradigms("own", {"a": [("He goes.", "*He go.")]})) == PAIRS[:1]


def test_a_folder_of_clams_with_several_wrong_forms(tmp_path):
    (tmp_path / "simple.txt").write_text("True\tich bin\nFalse\tich bist\nFalse\tich sind\n")
    assert [pair[1:] for pair in read_suite(tmp_path).pairs] == [
        ("simple", "ich bin", bad) for bad in ("ich bist", "ich sind")
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "good,bad\n*He go.,He goes.\n", "a.csv:2: the grammatical sentence is marked as bad"),
        ("a.csv", "Sentence A,Sentence B\nHe goes.,He go.\n", "a.csv:1: no header row"),
        ("a.tsv", "He goes.\tHe go.\n1\tI go.\tI goes.\n", "a.tsv:2: this row is not two sentences"),
        ("a.txt", "True\ta b\nTrue\ta c\nFalse\ta d\n", "a.txt:2: this line has no partner"),
        ("a.txt", "False\ta b\nTrue\ta c\n", "a.txt:1: this line has no partner"),
        ("a.csv", "sentence,label\na b,1\na c,1\n", "a.csv:2: this line has no partner"),
        ("a.csv", "source_sentence,target_sentence\nhe goes,he go\n", "a.csv:1: no header row"),
        ("a.jsonl", "[" * 5000, "50 levels"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_suite(tmp_path / name)


def test_clams_below_a_title_and_beside_remarks(tmp_path):
    (tmp_path / "a.txt").write_text("Agreement\n\nTrue\the goes\tchecked\nFalse\the go\tchecked\n")
    assert sentences(read_suite(tmp_path / "a.txt")) == [("he goes", "he go")]


def test_a_slip_makes_no_new_category(tmp_path):
    (tmp_path / "a.csv").write_text("word,category\ndog,Animals.\ncat,animals\npear,food\n")
    assert read_categories(tmp_path / "a.csv") == {"animals": ["dog", "cat"], "food": ["pear"]}


def test_a_tables_other_columns_follow_its_pairs_through_a_folder(tmp_path):
    (tmp_path / "a.csv").write_text(
        'Item No,good,bad,paradigm,Condition,notes,notes,copy,\n7,a b,b a,x,long,"two\nlines",odd,a b\n'
    )
    (tmp_path / "b.csv").write_text("good,bad,copy,Zipf (verb),Item No\na c,c a,a c,4.5,8\n")
    assert read_suite(tmp_path).columns == {
        "Item No": ("7", "8"),
        "Condition": ("long", ""),
        "notes": ("two lines", ""),
        "notes.1": ("odd", ""),
        "Zipf (verb)": ("", "4.5"),
    }


def test_a_column_in_which_a_pairs_two_rows_differ_becomes_two(tmp_path):
    rows = [
        "item,sentence,label,category,freq",
        "1,he go,0,x,3",
        "2,we go,1,y,5",
        "1,he goes,1,x,4",
        "2,we is,0,y,5",
    ]
    (tmp_path / "a.csv").write_text("\n".join(rows))
    assert read_suite(tmp_path / "a.csv").columns == {
        "item": ("1", "2"),
        "freq_grammatical": ("4", "5"),
        "freq_ungrammatical": ("3", "5"),
    }


def test_json_keeps_single_values_but_not_blimps_bookkeeping(tmp_path):
    own = {"good": "a b", "bad": "b a", "pairID": 3, "rating": None, "tags": ["x"], "by": {"a": 1}}
    blimp = {"UID": "one", "field": "syntax", "simple_LM_method": True, "one_prefix_prefix": "a"}
    for record, columns in ((own, {"pairID": ("3",)}), (own | blimp, {})):
        (tmp_path / "a.jsonl").write_text(json.dumps(record))
        assert read_suite(tmp_path / "a.jsonl").columns == {"rating": ("",), **columns}
