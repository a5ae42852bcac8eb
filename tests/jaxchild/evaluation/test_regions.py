import csv
import json
import math
import re
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxchild.data.vocabulary import Vocabulary
from jaxchild.errors import InputError
from jaxchild.evaluation import judge_regions, read_region_suite, score_regions
from jaxchild.evaluation.formulas import parse_formula
from jaxchild.evaluation.regions import judge_region_losses
from tests.toys import ROOT

MANUAL = (ROOT / "docs/regions.md").read_text("utf-8")
WIDE = re.search(r"```csv\n(.*?)```", MANUAL, re.DOTALL)[1]
SENTENCES = """Agreement, first pilot

Item;Cond;Sentence;Formula;Notes
1;match;the dog | is | here .;"(2; match) < (2; mismatch)";easy
;mismatch;the dog / are / here .
2.0;Match;the dogs|are|big .
2;mismatch;the dogs | is | big .
"""
LONG = "item\tcondition\tregion\ttext\tprediction\n" + "".join(
    f"{item}\t{condition}\t{region}\t{texts[region - 1]}\t(2;%match%)<(2;%mismatch%)\n"
    for item, condition, *texts in csv.reader(WIDE.splitlines()[1:])
    for region in (3, 1, 2)
)


def suite_of(folder, text, name="agreement.csv"):
    (folder / name).write_text(text)
    return read_region_suite(folder / name)


def letters(sentences):
    """A token costs a bit for each of its letters."""
    return [[len(token) * math.log(2) for token in tokens] for tokens in sentences]


def test_gpt2s_surprisals_give_the_published_verdicts(shared):
    folder = shared / "data/syntaxgym"
    with (folder / "gpt2_published.csv").open() as file:
        published = {(row["suite"], row["item_number"]): int(row["correct"]) for row in csv.DictReader(file)}
    ours = {
        (row["suite"], row["item"]): row["correct"]
        for path in folder.glob("*.json")
        for row in judge_regions(read_region_suite(path), folder / "gpt2_regions.csv").verdict_rows()
    }
    assert len(ours) == 106 and ours == published


@pytest.mark.parametrize("text", [WIDE, SENTENCES, LONG])
def test_each_layout_of_a_table_gives_the_same_results(text, tmp_path):
    results = score_regions(suite_of(tmp_path, text), letters, {"the", "dog", "is", "are", "here", "."})
    assert results.surprisals.ravel() == pytest.approx([6, 2, 5, 6, 3, 5, 7, 3, 4, 7, 2, 4])
    assert results.correct.tolist() == [[True, False]] and results.accuracies == [0.5]
    assert results.unknown_counts.tolist() == [0, 4]
    assert results.verdict_rows()[1]["unknown_words"] == "dogs big"
    last = results.rows()[-1]
    assert [last[key] for key in ("item", "condition", "text", "unknown_tokens")] == [
        "2",
        "mismatch",
        "big .",
        1,
    ]


def test_our_models_score_the_words_and_not_the_end_and_their_rows_read_back(tmp_path, monkeypatch):
    class Positions:
        vocabulary = Vocabulary.from_sentences([["the", "dog"]], 1)

        def token_losses(self, ids):
            return np.arange(ids.shape[1]) * np.ones(ids.shape) * math.log(2)

    suite = suite_of(tmp_path, WIDE.replace("dog,are,here .", "dog,,here ."))
    with pytest.warns(UserWarning, match="2 of the 2 items"):
        results = score_regions(suite, Positions())
    assert math.isnan(results.accuracies[0])
    assert results.surprisals[0].ravel() == pytest.approx([3, 3, 9, 3, 0, 7])
    assert results.unknown_counts.tolist() == [5, 8]
    with (tmp_path / "bits.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(results.rows()[0]))
        writer.writeheader()
        writer.writerows(results.rows()[::-1])
    assert (judge_regions(suite, tmp_path / "bits.csv").surprisals == results.surprisals).all()
    monkeypatch.chdir(tmp_path)
    example = {}
    exec(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1], example)
    assert example["results"].accuracies == [0]


def test_our_models_take_regions_as_written_and_count_only_items_that_test_something(tmp_path):
    vocabulary = Vocabulary.from_sentences([["he", "we", "is", "are", "here", "."]], 1)
    model = SimpleNamespace(vocabulary=vocabulary, token_losses=lambda ids: ids * math.log(2))
    items = [
        ("He", "are", "is"),
        ("he", "are", "is"),
        ("We", "is", "are"),
        ("We", "is", "Is"),
        ("Bo", "is", "are"),
    ]
    rows = "".join(
        f"{item},{name},{subject} | {verb} | here.,(2;a) < (2;b)\n"
        for item, (subject, *verbs) in enumerate(items, 1)
        for name, verb in zip("ab", verbs, strict=True)
    )
    with pytest.warns(UserWarning, match="1 of the 5 items.*: bo"):
        results = score_regions(suite_of(tmp_path, f"item,condition,sentence,prediction\n{rows}"), model)
    ids = [vocabulary.id(word) for word in ("he", "are", "here", ".")]
    assert results.surprisals[0, 0] == pytest.approx([ids[0], ids[1], ids[2] + ids[3]])
    assert results.counted.tolist() == [True, False, True, False, False] and results.accuracies == [0.5]


@pytest.mark.parametrize(
    ("header", "row", "regions"),
    [
        ("1 subject,2 verb,2a aux,10 end", "he,is,not,?", {"1": "he", "2": "is", "2a": "not", "10": "?"}),
        ("1 subject,2 verb,2024 rating,3 rating,list,Notes", "he,is,4.5,2,A,odd", {"1": "he", "2": "is"}),
        ("r1,r2,r3,r4,prediction", "gon,na,NA,-,NA", {"1": "gon", "2": "na", "3": "", "4": ""}),
        ("r1,r2,number,sentence", "he,*are,singular,He are.", {"1": "he", "2": "are"}),
        ("sentence,1 rating,2024 rating", "he | NA | is,3,good", {"1": "he", "2": "", "3": "is"}),
        ("sentence,list", "he/is,1\n1,a,he/is,2", {"1": "he", "2": "is"}),
        ("sentence", "he | is\n2,filler,we went", {"1": "he", "2": "is"}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*fillers")
def test_the_sentence_is_its_regions_and_nothing_else(header, row, regions, tmp_path):
    suite = suite_of(tmp_path, f"item,condition,{header}\n1,a,{row}\n")
    assert [list(own.items()) for own in suite.sentences.values()] == [list(regions.items())]


@pytest.mark.parametrize(
    ("header", "row", "said"),
    [
        ("subject,2 verb,3 rest", "he,is,here", "have no number: 'subject'"),
        ("1 subject,2 verb,spillover", "he,is,here", "have no number: 'spillover'"),
        ("1 subject,answer,2 verb", "he,is,here", "have no number: 'answer'"),
        ("1 subject,,2 verb", "he,is,here", "have no number: 'unnamed column 4'"),
        ("1 subject,2 verb,7 point", "he,is,3", "'7 point' is numbered as a region"),
        ("sentence", "he*is | here", r"has a \* in it"),
        ("sentence", "the_dog is here", "a _ may join words"),
    ],
)
def test_a_column_that_may_be_part_of_the_sentence_is_refused(header, row, said, tmp_path):
    with pytest.raises(InputError, match=said):
        suite_of(tmp_path, f"item,condition,{header}\n1,a,{row}\n")


def test_a_condition_may_be_called_filler_or_na(tmp_path):
    suite = suite_of(tmp_path, "item,condition,sentence\n1,filler,who he | saw\n1,NA,that he | saw\n")
    assert suite.conditions == ("filler", "NA")


def test_named_regions_are_spoken_in_the_order_of_their_rows(tmp_path):
    rows = "1,statement,subject,he\n,,verb,can\n,question,verb,can\n,,subject,he\n"
    suite = suite_of(tmp_path, f"item,condition,region,text\n{rows}")
    results = score_regions(suite, lambda sentences: [[math.log(2), 0]] * len(sentences))
    assert results.surprisals.tolist() == [[[1, 0], [0, 1]]] and results.accuracies == []


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("(1;%a%) < (2;%a%)", True),
        ("(1;%a%) < (1;%a%) + 0.3 - 0.1 - 0.2", False),
        ("(5;%a%) - (2;%a%) - (1;%a%) = 2.0009", True),
        ("(5;%a%) - [(2;%a%) - (1;%a%)] = 4.002", False),
        ("(1;%a%) > 0 | (1;%a%) > 0 & (1;%a%) > 2", False),
        ("(1;%a%) > 0 | ((1;%a%) > 0 & (1;%a%) > 2)", True),
        ("-(1;%no-sub (a)%) > -1.5", True),
        ("[" * 50 + "(1;a) > 0" + "]" * 50, True),
        ("(1;a)" + "+1" * 4000 + "=4001", True),
    ],
    ids=lambda value: str(value)[:40],
)
def test_formulas_follow_syntaxgyms_rules(text, holds):
    assert parse_formula(text).holds(lambda reference: np.array([float(reference.region)])) == [holds]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(["(1;%a%)", "2", *"+-<>=&|[]()%;x"]), max_size=9))
def test_any_formula_gives_a_verdict_or_a_message(parts):
    try:
        formula = parse_formula("(1;%a%)" + "".join(parts))
    except InputError:
        return
    assert formula.holds(lambda _: np.ones(2)).dtype == bool


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("2,mismatch", "2,mismach", "csv:2: item 1 has no condition 'mismach', which item 2 has"),
        ("2,mismatch", "2,match", "csv:5: item 2 has region 1 of 'match' twice"),
        ("the dogs,is,big .", ",,", "csv:5: item 2 has no words"),
        ("1 subject,2 verb,3 rest", "subject,verb,rest", "Number their columns"),
        ("(verb;%match%)", "(4;%match%)", "csv:2: .* Item 1 has no single region '4'"),
        ("%mismatch%", "%other%", "Item 1 has no condition 'other'"),
        ("(verb;%match%)", "print('x')", "'p' at character 1"),
        (" < ", " <= ", "'=' at character 17"),
        (" < ", " + ", "compares no regions"),
        (" < ", " & ", "needs a comparison"),
        ("(verb;%match%)", "[" * 51, "nested more than 50"),
        ("(verb;%match%)", "1+" * 5000, "longer than 10,000"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_in_a_table_is_named_with_its_line(old, new, said, tmp_path):
    with pytest.raises(InputError, match=said):
        suite_of(tmp_path, WIDE.replace(old, new))


def test_json_takes_a_metric_and_names_what_is_missing(tmp_path):
    def condition(name, *texts):
        regions = [{"region_number": number, "content": text} for number, text in enumerate(texts, 1)]
        return {"condition_name": name, "regions": regions}

    def read(*conditions, **more):
        content = {"items": [{"item_number": 7, "conditions": conditions}], **more}
        return suite_of(tmp_path, json.dumps(content), "suite.json")

    both = condition("a", "x xxx", ""), condition("b", "xx", "x")
    results = score_regions(read(*both, meta={"metric": "mean"}, predictions=["(*;%a%)<(*;%b%)"]), letters)
    assert results.surprisals.ravel() == pytest.approx([2, 0, 2, 1]) and results.accuracies == [1]
    with pytest.raises(InputError, match="item 7 has no region 2 in the condition 'c'"):
        read(*both, condition("c", "x"))
    with pytest.raises(InputError, match="item 7: a region of 'c' needs text under 'content'"):
        read(condition("c", None))
    with pytest.raises(InputError, match="a prediction needs text under 'formula'"):
        read(*both, predictions=[{"l_operand": "a"}])


def test_scores_that_cannot_be_right_are_refused(tmp_path):
    suite = suite_of(tmp_path, WIDE)
    with pytest.raises(InputError, match="each of the 5 tokens"):
        score_regions(suite, lambda sentences: [[1] * 6] * len(sentences))
    with pytest.raises(InputError, match="negative"):
        score_regions(suite, lambda sentences: [[-1] * 5] * len(sentences))
    (tmp_path / "bits.csv").write_text("item,condition,region,surprisal\n1,match,subject,2.5\n")
    with pytest.raises(InputError, match="region 2 of item 1 in the condition 'match'"):
        judge_regions(suite, tmp_path / "bits.csv")


def test_a_tables_other_columns_are_kept_by_sentence(tmp_path):
    rows = "1,a,he,<b>is</b>,1,main,NA\n1,a,he,is,2,main,\n1,b,he,are,2,main,4.5\n"
    suite = suite_of(tmp_path, f"item,condition,1 subject,2 verb,List,Item type,rating\n{rows}")
    assert suite.sentences["1", "a"] == {"1": "he", "2": "is"}
    assert suite.columns == {
        "List": {("1", "a"): "1; 2", ("1", "b"): "2"},
        "Item type": {("1", "a"): "main", ("1", "b"): "main"},
        "rating": {("1", "a"): "NA", ("1", "b"): "4.5"},
    }


def test_losses_of_another_models_tokens_are_judged_on_our_items(tmp_path):
    rows = "1,a,He|is,(2;a)<(2;b)\n1,b,He|are\n2,a,he|is\n2,b,he|are\n3,b,Bo|is\n3,a,Bo|are\n"
    suite = suite_of(tmp_path, f"item,condition,sentence,prediction\n{rows}")
    tokens = {text: (text.lower(),) for texts in suite.sentences.values() for text in texts.values()}
    losses = [
        [np.full(len(text), math.log(2)) for text in texts.values()] for texts in suite.sentences.values()
    ]
    results = judge_region_losses(suite, losses, tokens, {"he", "is", "are"})
    assert results.surprisals[:, :, 1] == pytest.approx(np.array([[2, 3], [2, 3], [3, 2]]))
    assert (results.left_out, results.unknown_counts.tolist(), results.accuracies) == (
        {"2"},
        [0, 0, 2],
        [0.5],
    )
    with pytest.raises(InputError, match="each of the 6 sentences"):
        judge_region_losses(suite, losses[1:], tokens, None)
    with pytest.raises(InputError, match=r"Region 1 of item 1 .*\('He'\) needs one finite loss"):
        judge_region_losses(suite, [[[], [1]], *losses[1:]], tokens, None)
