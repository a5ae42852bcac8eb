import os
import warnings

import pytest

from data_pipelines import open_corpus, opening


@pytest.fixture
def source(write, chat, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("JAXCHILD_NO_CACHE")
    write("Tavi/notes.txt", "not speech")
    lines = ["a ball .", "%mor:\tdet|a n|ball .", "%gra:\t1|2|DET 2|0|ROOT 3|2|PUNCT"] * 20
    return write("Tavi/a.cha", chat(*lines, "[ unbalanced .")).parent


@pytest.fixture
def opened(source, monkeypatch):
    """Open the source, and say whether its files were prepared."""
    calls, read_corpus = [], opening.read_corpus
    monkeypatch.setattr(opening, "read_corpus", lambda *a, **k: calls.append(1) or read_corpus(*a, **k))

    def opened(path=source):
        calls.clear()
        with warnings.catch_warnings(record=True, action="always") as caught:
            corpus = open_corpus(path)
        return bool(calls), corpus, [str(each.message) for each in caught if each.category is UserWarning]

    return opened


def entries(source):
    return list(source.parent.glob("cache/jaxchild/transcripts/*"))


def test_a_warm_start_gives_the_same_corpus_summary_and_warnings(opened):
    (was_read, *cold), (was_read_again, *warm) = opened(), opened()
    assert (was_read, was_read_again) == (True, False)
    assert warm == cold and len(cold[1]) == 2 and cold[0].utterances[0].relations


def same_size_and_time(folder):
    before = (folder / "a.cha").stat()
    (folder / "a.cha").write_text((folder / "a.cha").read_text().replace("ball", "bell"))
    os.utime(folder / "a.cha", ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "change",
    [
        same_size_and_time,
        lambda folder: (folder / "a.cha").rename(folder / "b.cha"),
        lambda folder: (folder / "notes.txt").unlink(),
        lambda folder: (folder / "c.cha").write_text((folder / "a.cha").read_text()),
    ],
)
def test_any_change_is_prepared_again_and_replaces_the_old_text(opened, source, change):
    _, before, _ = opened()
    change(source)
    was_read, after, _ = opened()
    assert was_read and after != before and len(entries(source)) == 1


def test_other_code_prepares_again(opened, monkeypatch):
    opened()
    monkeypatch.setattr(opening, "_program_key", lambda: "another version")
    assert opened()[0]


def test_the_lists_beside_captions_count(opened, write):
    captions = write("f/Flickr8k.token.txt", "".join(f"{n}.jpg#0\ta dog\n" for n in range(4)))
    for name, images in (("train", "0.jpg"), ("dev", "1.jpg"), ("test", "2.jpg")):
        write(f"f/Flickr_8k.{name}Images.txt", images)
    assert len(opened(captions)[1].utterances) == 3
    write("f/Flickr_8k.trainImages.txt", "0.jpg\n3.jpg")
    assert len(opened(captions)[1].utterances) == 4


@pytest.mark.parametrize("name", ["corpus.json", "utterances.jsonl"])
def test_a_damaged_entry_is_made_again(opened, source, name):
    _, *expected = opened()
    path = entries(source)[0] / name
    path.write_text(path.read_text().replace("MOT", "FAT"))
    assert opened() == (True, *expected)
    path.unlink()
    assert opened() == (True, *expected)
    assert opened() == (False, *expected)


def test_no_cache_if_it_is_off_or_cannot_be_written(opened, source, monkeypatch):
    monkeypatch.setenv("JAXCHILD_NO_CACHE", "1")
    assert opened()[0] and not entries(source)
    monkeypatch.delenv("JAXCHILD_NO_CACHE")
    (source.parent / "cache").write_text("a file")
    assert opened()[0] and opened()[0]
