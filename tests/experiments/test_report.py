"""The whole evaluation of a tiny network, on a corpus whose words try to be markup."""

import os
import shutil
import subprocess
from collections import Counter
from dataclasses import replace
from html.parser import HTMLParser
from itertools import combinations

import numpy as np
import pytest
from PIL import Image

from data_pipelines.demo import demo_categories, demo_corpus
from experiments.analyses.embeddings import draw_animacy, draw_clusters
from experiments.api import evaluate
from experiments.results.figures import save_figure
from experiments.run import run
from jaxchild import load_run
from jaxchild.evaluation import cosine_similarities, sentence_scorer
from tests.toys import call

pytestmark = pytest.mark.slow
# matplotlib raises an error if it takes "$^$" for mathematics.
HOSTILE = {"dog": "<script>alert(1)</script>", "duck": "$x$", "cat": "$^$", "car": "=1+1", "train": "_under"}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.text = Counter(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data + " "


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    utterances = [
        replace(utterance, tokens=tuple(HOSTILE.get(token, token) for token in utterance.tokens))
        for utterance in demo_corpus().utterances[:700]
    ]
    replace(demo_corpus(), utterances=tuple(utterances), name="<b>kid</b> $^$").save(root / "corpus")
    words = {
        "<i>$^$": ["dog", "duck", "cat"],
        "_vehicles": ["car", "train"],
        "toys": demo_categories()["toys"],
    }
    rows = [f"{HOSTILE.get(word, word)},{name}" for name, members in words.items() for word in members]
    (root / "categories.csv").write_text("\n".join(["word,category", *rows]))
    (root / "own.csv").write_text(
        "paradigm,good,bad\n<i>$^$,the $x$ is big,$x$ the is big\nempty,zebra,dog\n"
    )
    settings = ["--set", "model.width=8", "--set", "train.max_epochs=2", "--seeds", "2", "--no-evaluate"]
    assert (
        call(run, "--config", "cbow", "--data", root / "corpus", *settings, "--out", root / "run").exit_code
        == 0
    )
    twin = shutil.copytree(root / "run", root / "twin")
    evaluate(root / "run", [str(root / "own.csv")], categories=root / "categories.csv", compare=[twin])
    return root / "run"


def check_page(page):
    assert not {"script", "b", "i", "link"} & page.tags.keys()
    assert all(address.startswith(("#", "data:image/png")) for address in page.addresses)
    for text in (
        *HOSTILE.values(),
        "<b>kid</b>",
        "SYNTHETIC",
        "pseudo-perplexity",
        "Table 5",
        "Table 6",
        "Table 7",
    ):
        assert text in page.text
    assert page.tags["img"] == 11


def test_the_page_is_self_contained_and_words_stay_text(folder):
    check_page(Page((folder / "report.html").read_text("utf-8")))


def test_the_page_opens_in_a_browser(folder, tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not browser:
        pytest.skip("needs chromium on PATH")
    quiet = "gpu quic background-networking component-update sync"
    flags = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet.split())]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    flags += [
        f"--user-data-dir={tmp_path}/profile",
        f"--screenshot={tmp_path}/page.png",
        "--window-size=1000,9000",
    ]
    # Moved away from the run, the page must still show its pictures.
    alone = shutil.copyfile(folder / "report.html", tmp_path / "alone.html")
    shown = subprocess.run(
        [browser, *flags, "--dump-dom", alone.as_uri()], capture_output=True, check=True, timeout=120
    )
    check_page(Page(shown.stdout.decode()))
    pixels = np.asarray(Image.open(tmp_path / "page.png").convert("RGB"), int)
    # Only the figures use this orange.
    assert (np.abs(pixels - (0xD5, 0x5E, 0x00)).max(2) < 12).sum() > 100


def test_every_figure_is_saved_for_print(folder):
    pictures = list((folder / "evaluation/figures").glob("*.png"))
    assert len(pictures) == 11
    for png in pictures:
        assert round(Image.open(png).info["dpi"][0]) == 300
        assert b"/Type3" not in png.with_suffix(".pdf").read_bytes()


def test_every_seed_is_scored_and_exported(folder):
    trained = load_run(folder)
    for entry in trained.results["seeds"]:
        names = {
            "cloze_accuracy",
            "cloze_robust_accuracy",
            "pairs/own/accuracy",
            "clusters/semantic/silhouette",
        }
        assert names <= entry["metrics"].keys()
        path = folder / f"evaluation/embeddings/SYNTHETIC-seed-{entry['seed']}.txt"
        exported = np.loadtxt(path, np.float32, skiprows=1, usecols=range(1, 9), comments=None)
        np.testing.assert_array_equal(exported, trained.model(entry["seed"]).embeddings)


def test_a_sentence_scores_the_same_alone_and_beside_a_long_one(folder):
    score, sentence = sentence_scorer(load_run(folder).model()), ("the", "$x$", "is", "big", ".")
    assert score([sentence * 6, sentence, sentence * 12])[1] == pytest.approx(score([sentence])[0], abs=1e-5)


@pytest.mark.parametrize("kind", ["clusters", "animacy"])
def test_labels_do_not_overlap_in_tight_clusters(tmp_path, kind):
    random = np.random.default_rng(0)
    points = random.normal(size=(48, 2)) + 30 * np.repeat([[0, 0], [1, 0], [0, 1], [1, 1]], 12, 0)
    labels = {f"word{number}": "ab"[number % 2] for number in range(48)}
    boxes = []

    def draw(figure):
        if kind == "clusters":
            draw_clusters(figure, labels, cosine_similarities(random.normal(size=(48, 5))), points)
        else:
            draw_animacy(figure, points, dict.fromkeys(labels, 1.0) | {"word0": np.nan})
        boxes.extend(text.get_window_extent() for text in figure.axes[0].texts)

    assert save_figure(draw, "tight", tmp_path / "tight.png", tmp_path / "tight.pdf")
    assert len(boxes) == 48 and not any(one.overlaps(other) for one, other in combinations(boxes, 2))
