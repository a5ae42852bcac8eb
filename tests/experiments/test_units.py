import math

import numpy as np
import pytest

from experiments import api
from experiments.request import parts
from jaxchild import train
from jaxchild.scoring.our_models import OurModels
from tests.toys import small_corpus


def test_a_run_of_characters_is_reported_in_words_and_contrasted_in_bits(tmp_path, monkeypatch):
    corpus = small_corpus()
    run = train("kneser_ney", corpus, out=tmp_path / "a", settings={"data.units": "characters"}, quiet=True)
    words = train("bigram", corpus, out=tmp_path / "b", quiet=True)
    rows = [
        f"{item},{name},{subject},{verb},(2;%a%) < (2;%b%)"
        for item, subject in (("new", "the wug"), ("long", "the wug of the wug"))
        for name, verb in (("a", "zibs"), ("b", "zib"))
    ]
    (tmp_path / "mine.csv").write_text("\n".join(["item,condition,1 subject,2 verb,prediction", *rows]))
    monkeypatch.setattr(OurModels, "fits", lambda _, given: np.array([len(each) < 5 for each in given]))
    skip = [part for part in parts() if part not in ("losses", "suites")]
    tables = api.evaluate(run, suites=tmp_path / "mine.csv", compare=[words.path], skip=skip)

    assert {row["item"] for row in tables["region_surprisals"]} == {"new"}
    assert "Too long for the model: long." in (run.path / "report.html").read_text()
    verb = next(row for row in tables["region_surprisals"] if row["text"] == "zibs")
    loss = run.model().score(["the wug zibs"])[0].losses[2]
    assert verb["surprisal_bits"] == pytest.approx(loss / math.log(2), rel=1e-4)
    assert {row["word"] for row in tables["word_losses"]} == set().union(*corpus.sentences("val"))
    contrasts = {row["metric"]: row for row in tables["contrasts"] if row["reference"] == "bigram"}
    assert set(contrasts) == {"val_bits_per_word", "test_bits_per_word"}
    ours, theirs = (each.results["summary"]["val_bits_per_word"]["mean"] for each in (run, words))
    assert contrasts["val_bits_per_word"]["difference"] == pytest.approx(ours - theirs, abs=1e-4)
