"""A prepared corpus and its features, damaged, contested or interrupted, never give another result."""

import errno
import json
import random
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from data_pipelines import open_corpus, open_features
from data_pipelines.vision.store import StoreWriter
from jaxchild import Corpus, InputError, Utterance, load_corpus
from jaxchild.data import corpus as corpus_module
from jaxchild.data.corpus import same_utterances

CORPUS = Corpus(
    tuple(
        Utterance(
            ("a", "ball"),
            split,
            "MOT",
            "one",
            18.5,
            1.0,
            2.5,
            ("function", "noun"),
            relations=("det", "root"),
        )
        for split in ("train", "val", "test")
    ),
    "toy",
    synthetic=True,
)
FILES = (
    "corpus.json",
    "utterances.jsonl",
    "features/features.json",
    "features/vectors.npy",
    "features/mean.npy",
    "features/spans.npy",
)


def opened(folder):
    corpus = open_corpus(folder)
    features = open_features(str(folder), corpus)
    return (
        corpus,
        features.encoder,
        [array.tolist() for array in (features.vectors, features.mean, features.spans)],
    )


def damaged(content, draw):
    place, kind = draw.randrange(len(content)), draw.choice(["cut", "flip", "flip", "zero"])
    if kind == "cut":
        return content[:place]
    new = bytes(8) if kind == "zero" else bytes([content[place] ^ 1 << draw.randrange(8)])
    return content[:place] + new + content[place + len(new) :]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FILES)
def test_damage_gives_the_same_result_or_a_message_that_names_the_place(tmp_path, name):
    CORPUS.save(tmp_path)
    writer = StoreWriter(tmp_path, (2, 16), {}, overwrite=False)
    writer.append(np.arange(96.0).reshape(3, 2, 16), "toy")
    writer.finish(
        CORPUS, np.array([[0, 2], [2, 1], [0, 0]]), np.ones(16), {"name": "toy", "synthetic": True}, {}
    )
    expected, path, draw, refused = opened(tmp_path), tmp_path / name, random.Random(name), 0
    content = path.read_bytes()
    for version in [None, *(damaged(content, draw) for _ in range(60))]:
        path.unlink(missing_ok=True)
        if version is not None:
            path.write_bytes(version)
        try:
            assert opened(tmp_path) == expected
        except InputError as error:
            assert str(path.parent) in str(error) and (path.name in str(error) or "features" in name)
            refused += 1
    assert refused > 40


def test_other_line_ends_are_no_damage(tmp_path):
    CORPUS.save(tmp_path)
    for name in FILES[:2]:
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes().replace(b"\n", b"\r\n"))
    assert load_corpus(tmp_path) == CORPUS


def test_preparing_an_edited_corpus_again_says_that_it_was_edited(prepared, tmp_path):
    CORPUS.save(tmp_path)
    lines = tmp_path / "utterances.jsonl"
    lines.write_text(lines.read_text().replace("18.5", "28.5"))
    assert "edited or damaged" in prepared(tmp_path).warnings


def test_format_1_has_neither_checksums_nor_relations(tmp_path):
    old = replace(CORPUS, utterances=tuple(replace(each, relations=None) for each in CORPUS.utterances))
    old.save(tmp_path)
    (tmp_path / "corpus.json").write_text(json.dumps(old.header() | {"format": 1}))
    stored = load_corpus(tmp_path)
    assert stored == old and stored.fingerprint == CORPUS.fingerprint and same_utterances(stored, CORPUS)
    assert not same_utterances(
        stored, replace(old, utterances=tuple(replace(u, tags=None) for u in old.utterances))
    )


def test_a_second_writer_is_refused_and_a_killed_one_leaves_nothing_for_good(tmp_path):
    script = (
        "import sys, pathlib; from jaxchild.data.corpus import corpus_destination as into\n"
        "with into(pathlib.Path(sys.argv[1]), overwrite=False) as staging:\n"
        "    (staging / 'utterances.jsonl').write_text('private'); print(flush=True); input()"
    )
    out = tmp_path / "out"
    (tmp_path / ".partial-0123abcd-out").mkdir()
    with subprocess.Popen(
        [sys.executable, "-c", script, out], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as first:
        first.stdout.readline()
        with pytest.raises(InputError, match="in use"):
            CORPUS.save(out, overwrite=True)
        first.kill()
    CORPUS.save(out)
    assert {path.name for path in tmp_path.rglob("*")} - {".lock"} == {"out", *FILES[:2]}


def test_a_kill_between_the_two_files_is_finished_by_the_next_command(tmp_path):
    CORPUS.save(tmp_path)
    (tmp_path / "corpus.unfinished").mkdir()
    shutil.move(tmp_path / "corpus.json", tmp_path / "corpus.unfinished")
    CORPUS.save(tmp_path)
    assert load_corpus(tmp_path) == CORPUS


def test_a_full_disk_is_one_message_and_loses_nothing(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    CORPUS.save(tmp_path / "old")
    monkeypatch.setattr(corpus_module.files, "write_versioned_json", full)
    for name in ("old", "new"):
        with pytest.raises(InputError, match=f"{name}: No space left on device. Make room"):
            replace(CORPUS, utterances=CORPUS.utterances[:1]).save(tmp_path / name, overwrite=True)
    assert load_corpus(tmp_path / "old") == CORPUS
    assert {path.name for path in tmp_path.rglob("*")} - {".lock"} == {"old", *FILES[:2]}
