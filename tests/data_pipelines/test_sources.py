import shutil
import zipfile

import pytest

from data_pipelines.readers import sources
from jaxchild import InputError
from jaxchild.data import tables
from jaxchild.data.text import MAX_FILE_BYTES


def test_a_zip_reads_like_its_folder_wherever_that_lies(prepared, cases, tmp_path):
    folder = shutil.copytree(cases / "chat-files", tmp_path / "elsewhere/Tavi")
    with zipfile.ZipFile(tmp_path / "Tavi.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(folder.iterdir(), reverse=True):
            archive.write(path, f"Tavi/{path.name}")
        archive.writestr("__MACOSX/Tavi/._bom.cha", b"\0\5")
        archive.writestr("Tavi/0metadata.cdc", "Title: Toy")
    results = [prepared(source) for source in (cases / "chat-files", folder, tmp_path / "Tavi.zip")]
    assert results[0].corpus.utterances == results[1].corpus.utterances == results[2].corpus.utterances
    assert len(results[2].damage) == len(results[0].damage) == 7
    assert "Tavi.zip/Tavi/truncated.cha:8: " in results[2].warnings


def test_notes_beside_transcripts_are_not_speech(prepared, write, chat, tmp_path):
    write("a.cha", chat("hi ."))
    write("a.srt", "1\n00:00:01,000 --> 00:00:02,000\nhi\n")
    write("notes.txt", "visited at noon")
    write("README.txt", "about")
    result = prepared(tmp_path, tmp_path / "a.cha")
    assert result.texts == ["hi ."]
    assert "a.srt" in result.warnings and "notes.txt" in result.warnings and "README" not in result.warnings


def test_bad_files_are_named_and_lose_nothing_else(prepared, write, chat, tmp_path):
    write("a.cha", chat("hi ."))
    write("b.cha", b"\0\1\2")
    (tmp_path / "c.cha").symlink_to("gone")
    (tmp_path / "loop").symlink_to(tmp_path)
    write("d.cha", chat("ho ."))
    with pytest.raises(InputError, match=r"(?s)2 of 4 files .* more than 10%.*--max-lost.*b\.cha.*c\.cha"):
        prepared(tmp_path)
    result = prepared(tmp_path, max_lost=50)
    assert result.texts == ["hi .", "ho ."]
    assert "b.cha: not text" in result.warnings and "c.cha: cannot be read" in result.warnings
    with pytest.raises(InputError, match=r"b\.cha: not text"):
        prepared(tmp_path, strict=True)


def test_a_huge_file_is_refused_unread(prepared, tmp_path):
    with (tmp_path / "a.txt").open("wb") as stream:
        stream.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="larger than 500 MB"):
        prepared(tmp_path / "a.txt")


@pytest.mark.parametrize(
    ("name", "module", "limit"),
    [("a.zip", sources, "MAX_ZIP_BYTES"), ("a.xlsx", tables, "MAX_FILE_BYTES")],
)
def test_an_archive_that_expands_too_far_is_refused(prepared, tmp_path, monkeypatch, name, module, limit):
    monkeypatch.setattr(module, limit, 2**20)
    with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.txt", "a\n" * 2**20)
    with pytest.raises(InputError, match="expands to more than 1 MB"):
        prepared(tmp_path / name)


def test_limits_on_lines_words_and_repetitions(read, chat):
    with pytest.raises(InputError, match=r"a\.txt:2: longer than 100,000"):
        read("a.txt", "hi\n" + "a " * 50_001)
    assert "a.txt:2: a word is longer" in read("a.txt", "hi\n" + "!" * 1001).warnings
    assert "a.cha:9: '[x 999]' makes more" in read("a.cha", chat("hi .", "<a [x 999]> [x 999] .")).warnings


def test_a_cut_zip(read):
    with pytest.raises(InputError, match="not a complete zip"):
        read("a.zip", b"PK\x03\x04")
