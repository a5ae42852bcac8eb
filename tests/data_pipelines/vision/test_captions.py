import json
import zipfile
from collections import Counter

import pytest

from jaxchild.errors import InputError

TOKENS = (
    "a.jpg#0\tA dog ( brown ) .\na.jpg#1\tThe dog 's ball\nb.jpg#0\tA cat\nc.jpg#0\tA cow\nd.jpg#0\tA hen\n"
)
FLICKR = {
    "Flickr8k.token.txt": TOKENS + "no image here\n",
    "Flickr8k.lemma.token.txt": TOKENS,
    "Flickr_8k.trainImages.txt": "a.jpg\r\n",
    "Flickr_8k.devImages.txt": "b.jpg\n",
    "Flickr_8k.testImages.txt": "c.jpg",
}


def test_flickr_keeps_its_lists_from_a_folder_a_file_or_a_zip(write, prepared, tmp_path):
    with zipfile.ZipFile(tmp_path / "text.zip", "w") as archive:
        for name, content in FLICKR.items():
            archive.write(write(f"flickr/{name}", content), name)
    for source in ("flickr", "flickr/Flickr8k.token.txt", "text.zip"):
        found = prepared(tmp_path / source)
        assert found.texts == ["a dog ( brown ) .", "the dog 's ball", "a cat", "a cow"]
        assert found.each("images", "split")[1:] == [
            (("a.jpg",), "train"), (("b.jpg",), "val"), (("c.jpg",), "test")
        ]  # fmt: skip
        assert found.summary["dropped"] == {"image in no split list": 1, "damaged": 1}
        assert "token.txt:6" in found.damage[0]
    write("flickr/Flickr_8k.testImages.txt", "c.jpg\na.jpg")
    with pytest.raises(InputError, match=r"testImages.txt:2: a.jpg is also in"):
        prepared(tmp_path / "flickr")
    (tmp_path / "flickr/Flickr_8k.testImages.txt").unlink()
    with pytest.raises(InputError, match=r"no Flickr_8k.testImages.txt"):
        prepared(tmp_path / "flickr")


def test_flickr_saved_with_commas_reads_like_the_original(read):
    original, saved = (read("Flickr8k.token.txt", TOKENS.replace("\t", mark)) for mark in "\t,")
    assert saved.corpus.utterances == original.corpus.utterances
    with pytest.raises(InputError, match="a tab and a caption"):
        read("Flickr8k.token.txt", "a.jpg#0,A dog, unquoted")


def test_coco_joins_by_id_and_reports_strays(write, prepared, tmp_path):
    images = [{"id": 9, "file_name": "nine.jpg"}, {"id": 2, "file_name": "two.jpg"}]
    captions = [{"image_id": n, "caption": f"Number {n}.\n"} for n in (2, 9, 7)]
    write("coco/annotations/captions_val2017.json", json.dumps({"images": images, "annotations": captions}))
    write("coco/annotations/instances_val2017.json", "{}")
    found = prepared(tmp_path / "coco")
    assert found.each("tokens", "images") == [
        (("number", "2", "."), ("two.jpg",)), (("number", "9", "."), ("nine.jpg",))
    ]  # fmt: skip
    assert "annotation 3" in found.damage[0]


@pytest.mark.parametrize(("header", "seed"), [("image,caption", 0), ("File Name,text", 1), ("photo,text", 2)])
def test_a_table_is_split_by_image(read, header, seed):
    rows = [f"my  {n % 40}.JPG,this is the number {n}" for n in range(130)]
    found = read("captions.csv", "\n".join([header, *rows]), seed=seed)
    assert found.each("images", "session")[41] == (("my  1.JPG",), "captions")
    assert Counter(split for _, split in set(found.each("images", "split"))) == {
        "train": 36,
        "val": 2,
        "test": 2,
    }
    assert not found.warnings


def test_a_column_that_only_sounds_like_images_is_not_one(read):
    assert read("t.csv", "text,picture,caption\nlook,yes,x\n").each("tokens", "images") == [(("look",), None)]


def test_an_image_is_never_on_both_sides_of_a_split(read):
    rows = [f"s{n},{image}.png,word {n}" for n in range(5) for image in ("same", n)]
    found = read("t.csv", "\n".join(["session,image,text", *rows]), split="session")
    assert [split for split, images in found.each("split", "images") if images == ("same.png",)] == [
        "train"
    ] * 3
    assert len(found.texts) == 8


def test_the_authors_frames_survive_a_second_prepare(write, prepared, tmp_path):
    for split in ("train", "val", "test"):
        record = {"utterance": "a ball", "frame_filenames": [f"{split}_0.jpg", f"{split}_1.jpg"]}
        write(f"splits/{split}.json", json.dumps({"data": [record]}))
    prepared(tmp_path / "splits").corpus.save(tmp_path / "first")
    again = prepared(tmp_path / "first")
    assert again.each("images")[1] == ("val_0.jpg", "val_1.jpg")
    assert again.corpus.provenance["folders"] == [str((tmp_path / "splits").resolve())]
