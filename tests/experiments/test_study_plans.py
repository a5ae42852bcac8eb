"""Studies before any training: their files, what each condition hears, and which are contrasted."""

from collections import Counter
from dataclasses import replace

import pytest

from experiments import api
from experiments.request import read_request
from experiments.study.__main__ import study
from experiments.study.plan import plan_study
from experiments.study.report import removal_summary
from experiments.study.spec import read_study, study_file
from jaxchild import Corpus, InputError, Utterance
from jaxchild.evaluation import Suite
from tests.toys import call, small_corpus


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    small_corpus().save(folder)
    return folder


def written(tmp_path, text):
    (tmp_path / "mine.toml").write_text(text)
    return tmp_path / "mine.toml"


def planned(name, data=()):
    return plan_study(read_study(study_file(name), {}), data)


def training(run):
    return run.experiment.corpus.split("train")


def tokens(run):
    return sum(len(said.tokens) for said in training(run))


def test_removal_keeps_one_vocabulary_and_test_set_and_its_control_matches_in_size():
    whole, removed, control, *others = planned("evidence").runs
    assert len({each.drawn for each in (control, *others)}) == 3 and removed.drawn is None
    gone = {each: [said for said, _ in each.removed] for each in (removed, control)}
    assert set(removed.unheard_words) == {"these", "those"} and not whole.unheard_words
    assert not any({"these", "those"} & set(said.tokens) for said in [*training(removed), *gone[control]])
    assert len({tuple(sorted(len(said.tokens) for said in each)) for each in gone.values()}) == 1
    for each, taken in gone.items():
        assert each.experiment.vocabulary == whole.experiment.vocabulary
        assert Counter([*each.experiment.corpus.utterances, *taken]) == Counter(
            whole.experiment.corpus.utterances
        )
        assert {said.split for said in taken} == {"train"}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ('remove_class = "Adjective | cardinal"', {"the big dog": ("big",)}),
        ('remove_relation = "nmod"', {"her dog": ("her",)}),
        ('remove_relation = "obj"', {"see her": ("her",), "see that": ("that",)}),
        ('remove = "her"\nremove_relation = "obj"', {"see her": ("her",)}),
        ('remove = "see th"\nremove_class = "verb"', {"see that": ("see",)}),
    ],
)
def test_a_removal_matches_a_token_by_pattern_class_and_relation_at_once(keys, expected, tmp_path):
    rows = [
        ("the big dog", "function adjective noun", "det amod root"),
        ("her dog", "function noun", "nmod:poss root"),
        ("see her", "verb function", "root obj"),
        ("see that", "verb function", "root obj"),
    ]
    said = [
        Utterance(words.split(), split, tags=tags.split(), relations=relations.split())
        for words, tags, relations in rows
        for split in ("train", "val", "test")
    ]
    corpus = Corpus((*said, Utterance(["see", "her", "dog"], "train")), "parsed")
    plan = planned(
        written(tmp_path, f'[conditions.a]\nconfig = "bigram"\ndata.min_count = 1\n{keys}'), [corpus]
    )
    # The utterance without annotation may hold the evidence, unless the pattern rules that out.
    expected = expected | ({} if "see th" in keys else {"see her dog": ()})
    assert {" ".join(each.tokens): words for each, words in plan.runs[0].removed} == expected
    assert f"{len(expected)} utterances ({len(expected) / 5:.1%}" in removal_summary(plan.runs[0])
    assert ("1 lack the annotation" in removal_summary(plan.runs[0])) == ("see her dog" in expected)
    if "see her dog" in expected:
        with pytest.raises(InputError, match="4 of 8 training utterances lack the annotation"):
            planned(
                tmp_path / "mine.toml", [replace(corpus, utterances=(*said, *corpus.utterances[-1:] * 4))]
            )


def test_ages_choose_the_training_and_share_the_vocabulary_and_the_held_out_sets(tmp_path):
    text = '[all]\nconfig = "bigram"\ntokens = "smallest"\n'
    text += "[conditions.a]\nmax_age = 21\n[conditions.b]\nmin_age = 24"
    young, old = planned(written(tmp_path, text)).runs
    assert max(said.age_months for said in training(young)) <= 21
    assert min(said.age_months for said in training(old)) >= 24 and 0 <= tokens(young) - tokens(old) < 15
    assert young.experiment.vocabulary == old.experiment.vocabulary
    held_out = [
        [said for said in each.experiment.corpus.utterances if said.split != "train"] for each in (young, old)
    ]
    assert held_out[0] == held_out[1] and {said.age_months > 24 for said in held_out[0]} == {True, False}


def test_children_get_equal_budgets_several_samples_and_contrasts_within_each():
    whole = small_corpus(900)
    first, second = (
        replace(whole, name=name, utterances=part)
        for name, part in (("Ann", whole.utterances[:300]), ("Bo", whole.utterances[300:]))
    )
    plan = planned("children", [first, second])
    (ann,), samples = plan.conditions["lstm Ann"], plan.conditions["lstm Bo"]
    assert ann.experiment.corpus is first and all(0 <= tokens(ann) - tokens(each) < 15 for each in samples)
    assert len({each.experiment.corpus.fingerprint for each in samples}) == 3
    assert [training(each) for each in plan.conditions["bigram Bo"]] == list(map(training, samples))
    assert plan.contrasts == [
        ("lstm Ann", "lstm Bo"),
        *(
            (f"lstm {child}", f"{model} {child}")
            for model in ("kneser_ney", "bigram")
            for child in ("Ann", "Bo")
        ),
    ]


def test_a_word_that_one_run_hears_only_past_its_length_limit_is_set_apart_for_all(tmp_path):
    said = [Utterance(["the", "dog", "saw", "a", "big", "pool"], split) for split in ("train", "val", "test")]
    text = '[conditions.a]\nconfig = "bigram"\ndata.min_count = 1\ndata.max_length = [6, 25]'
    plan = planned(written(tmp_path, text), [Corpus(tuple(said), "short")])
    plan.choose_tests(read_request({"pairs": Suite.from_paradigms("s", {"p": [("a pool", "pool a")]})}), ())
    assert [each.unheard_words for each in plan.runs] == [["pool"], []]
    assert plan.request["unheard_words"] == ["pool"]


def test_smaller_amounts_lie_inside_larger_ones():
    quarters, halves, (whole,) = planned("amounts").conditions.values()
    for quarter, half in zip(quarters, halves, strict=True):
        assert tokens(quarter) == pytest.approx(tokens(whole) / 4, abs=15)
        assert Counter(training(quarter)) <= Counter(training(half))


@pytest.mark.slow
def test_a_shipped_study_that_the_first_release_began_keeps_its_one_sample(tmp_path):
    (tmp_path / "study.json").write_text('{"format": 1, "name": "amounts"}')
    arguments = ("amounts", "--out", tmp_path, "--check", "--set", "model.width=8")
    assert "sample 2" not in call(study, *arguments).output
    assert "share=0.5 sample 2" in call(study, *arguments, "--samples", 2).output


def test_an_option_in_the_file_is_read_with_paths_relative_to_it(tmp_path):
    text = 'pairs = ["zorro", "own.csv"]\nsix_way = "six.tsv"\npaper_protocol = true\n'
    options = read_study(written(tmp_path, text + '[conditions.a]\nconfig = "bigram"'), {}).options
    assert options == {
        "pairs": ["zorro", str(tmp_path / "own.csv")],
        "six_way": [str(tmp_path / "six.tsv")],
        "paper_protocol": True,
    }


def test_a_run_is_not_compared_with_a_study(tmp_path, tiny_lstm):
    with pytest.raises(InputError, match="add a condition for it"):
        api.study("order", out=tmp_path / "out", compare=tiny_lstm[0] / "run")


def test_a_file_in_utf_16_is_shown(tmp_path):
    text = 'description = "Zoë"\n[conditions.a]\nconfig = "bigram"\n'
    (tmp_path / "mine.toml").write_text(text, "utf-16")
    assert call(study, tmp_path / "mine.toml", "--show").output == text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds = 3", "no conditions"),
        ("seeds = 3\nseed = 4", "Did you mean 'seeds'"),
        ("seeds = [", "mine.toml:1: not valid TOML"),
        ("seeds = 0", "seeds must be a whole number from 1"),
        ("[conditions.a]", "mine.toml:1: in the condition 'a': It names no model"),
        (
            '[conditions.a]\nconfig = "lstm"\n[conditions.b]\nconfig = "lstm"\nmodel.width = [8, 0]',
            "mine.toml:3: in the condition 'b': model.width must",
        ),
        ('[conditions.a]\nconfig = "bigram"\ntrain.patience = 1', "Unknown ngram setting"),
        ('[conditions.a]\nconfig = "bigram"\nmodel.order = [2, 2]', "the same name"),
        ('[conditions.a]\nconfig = "bigram"\nmodel.order = []', "empty list"),
        ('[conditions.a]\nconfig = "bigram"\nremove = "("', "not a regular expression"),
        ('[conditions.a]\nconfig = "bigram"\nremove = "\\bthe"', "single quotes"),
        ('[conditions.a]\nconfig = "bigram"\nremove = "zebra"', "No training utterance matches"),
        ('[conditions.a]\nconfig = "bigram"\nremove_like = "b"', "Unknown condition with a pattern"),
        ('[conditions.a]\nconfig = "bigram"\ntokens = 9999999', "Lower tokens"),
        ('[conditions.a]\nconfig = "bigram"\ncompare = ["b"]', "Unknown condition to compare with"),
        ('[conditions.a]\nconfig = "bigram"\neach_child = true', "the data has one"),
        ('[conditions.a]\nconfig = "captioning_lstm"', "no image features"),
        ('reference = "b"\n[conditions.a]\nconfig = "bigram"', "Unknown reference"),
        ('[conditions.a]\nconfig = "bigram"\nremove_class = "nouns"', "Did you mean 'noun'"),
        ('[conditions.a]\nconfig = "bigram"\nremove_relation = "obj"', "no dependency relations"),
        ('[conditions.a]\nconfig = "bigram"\nmin_age = 12', "gives no ages"),
        ('[conditions.a]\nconfig = "bigram"\nsamples = 0', "samples must be"),
        ('contrasts = ["a", "b"]\n[conditions.a]\nconfig = "bigram"', "pairs of names"),
        ('contrasts = [["a", "b"]]\n[conditions.a]\nconfig = "bigram"', "Unknown condition to contrast"),
        ('contrasts = [["a", "a"]]\n[conditions.a]\nconfig = "bigram"', "no two conditions"),
        ('choose = true\n[conditions.a]\nconfig = "cbow"\ndata.min_count = [1, 50]', "comparable"),
        ('[conditions.a]\nconfig = "hf:gpt2"', "Add a condition with one of our models"),
        ('[conditions.a]\nconfig = "hf:gpt2"\ntokens = 9', "no key but config"),
        ('skip = ["pairs"]\n[conditions.a]\nconfig = ["bigram", "hf:gpt2"]', "Give --pairs or --suite"),
        ('first = "good"\n[conditions.a]\nconfig = "bigram"', 'first must be "grammatical" or'),
        ('paper_protocol = 1\n[conditions.a]\nconfig = "bigram"', "paper_protocol must be"),
        ('follow = ["cloze"]\n[conditions.a]\nconfig = "bigram"', "--follow needs weights"),
    ],
)
def test_a_bad_file_is_refused_before_anything_is_written(tmp_path, corpus, text, message):
    result = call(study, written(tmp_path, text), "--data", corpus, "--out", tmp_path / "out")
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1) and message in result.stderr
    assert not (tmp_path / "out").exists()


def test_a_folder_that_cannot_be_written_or_holds_other_things(tmp_path, corpus):
    path = written(tmp_path, '[conditions.a]\nconfig = "bigram"')
    assert "is not a study" in call(study, path, "--data", corpus, "--out", tmp_path).stderr
    result = call(study, path, "--data", corpus, "--out", path / "inside")
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1) and "inside" in result.stderr
    assert call(study, path, "--data", corpus, "--out", tmp_path / "out", "--check").exit_code == 0
    assert not (tmp_path / "out").exists()


def test_a_child_whose_name_is_spelled_in_two_ways_is_pointed_out():
    names = ["Nathaniel", "Nathanaiel", "Naomi"]
    said = (replace(each, child=names[row // 200]) for row, each in enumerate(small_corpus(600).utterances))
    (notice,) = planned("each_child", [replace(small_corpus(), utterances=tuple(said))]).notices
    assert notice.startswith("Nathanaiel and Nathaniel count as two children")
