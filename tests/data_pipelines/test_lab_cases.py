"""Transcripts, pictures and videos as labs bring them. Those in tests/cases/labs are invented."""

import shutil
import stat

import av
import numpy as np
import pytest
from PIL import Image

from data_pipelines import open_corpus, tokenizer_for
from data_pipelines.features import features
from data_pipelines.public import writable_folder
from data_pipelines.vision.clips import plan_clips
from data_pipelines.vision.frames import frames_at, read_still
from jaxchild import InputError


@pytest.mark.parametrize(
    ("language", "text", "tokens"),
    [
        ("nl", 'Ik wil dat. Kijk, "een pan." Dag dr. Vos', 'ik wil dat . kijk , " een pan . " dag dr. vos'),
        ("fr", "Peut-être demain. C'est peut-être lui.", "peut-être demain . c' est peut-être lui ."),
        ("de", "Das ist Jan. Sag mal so.", "das ist jan . sag mal so ."),
        ("da", "Det er min. Se en kat.", "det er min . se en kat ."),
    ],
)  # fmt: skip
def test_a_full_stop_is_a_token_and_case_changes_nothing(language, text, tokens):
    assert tokenizer_for({"name": "speech", "language": language})(text) == tokens.split()


def test_the_columns_of_childes_db_in_other_tables(prepared, cases):
    assert prepared(cases / "labs/transcript_id.csv").each("session", "age_months") == [
        ("501", 18.5), ("501", 18.5), ("502", 20),
    ]  # fmt: skip
    sounds = prepared(
        cases / "labs/ipa_childes.csv", column={"text": "ipa_transcription"}, tokenizer="whitespace"
    )
    assert sounds.each("session", "child", "age_months") == [("11", "3", 14.5), ("12", "3", 16)]
    assert sounds.texts[1] == "s ɪ t word_boundary"


@pytest.mark.parametrize("name", ["a.slt", "a.txt"])
def test_salt_is_refused_by_name(read, cases, name):
    with pytest.raises(InputError, match="SALT"):
        read(name, (cases / "labs/play_sample.slt").read_bytes())


@pytest.mark.parametrize("name", ["visit.MP4", "visit.wav", "visit.mxf", "visit.VOB"])
def test_a_recording_needs_a_recogniser(prepared, write, tmp_path, name):
    for source in (write(name, b"\0\1"), tmp_path):
        with pytest.raises(InputError, match=f"{name} is a recording, and needs a speech recogniser"):
            prepared(source)


def test_na_in_place_of_speech_is_no_word(read):
    rows = "segment_onset,segment_offset,speaker_type,transcription\n0,900,FEM,na na .\n1000,1900,FEM,NA\n"
    assert read("a.csv", rows).texts == ["na na ."]
    assert read("b.csv", "speaker,text\nMOT,na\nMOT,NA\nMOT,NA\n").texts == ["na"]


CODES = {
    "transcribe": ("source", "content"),
    "gesture": ("who", "kind"),
    "id": ("name",),
    "gaze": ("a", "b", "c"),
}
CELLS = {
    "transcribe": "1,0,90,m,a ball,",
    "gesture": "1,0,90,m,point,",
    "id": "1,0,90,s1,",
    "gaze": "1,0,90,x,y,z,",
}


def by_frame(columns, empty, padding=""):
    header = "".join(
        f"{name}.{code}," for name in columns for code in ("ordinal", "onset", "offset", *CODES[name])
    )
    cells = "".join(CELLS[name] for name in columns if name != empty)
    return f"nFrame,time,{header}\n" + "".join(f"{n + 1},{33 * n},{cells}{padding}\n" for n in range(3))


@pytest.mark.parametrize("padding", ["", ",,,,"])
@pytest.mark.parametrize("empty", [None, "id", "gaze"])
def test_datavyu_by_frame_with_a_column_left_out(read, empty, padding):
    result = read(
        "a.csv", by_frame(["id", "gaze", "transcribe", "gesture"], empty, padding * (empty == "id"))
    )
    assert result.each("tokens", "speaker", "end") == [(("a", "ball"), "m", 0.09)]


@pytest.mark.parametrize(
    ("other", "message"), [("gesture", "not clear which cells"), ("gaze", "no utterances")]
)
def test_datavyus_other_codes_never_become_speech(read, other, message):
    edited = by_frame(["transcribe", "gesture"], "transcribe", ",,,,,checked").replace("kind,", "kind,remark")
    with pytest.raises(InputError, match="not clear which cells"):
        read("a.csv", edited)
    with pytest.raises(InputError, match=message):
        read("a.csv", by_frame(["transcribe", other], "transcribe"))


@pytest.mark.parametrize(
    ("mode", "suffix"), [("RGBA", "png"), ("LA", "png"), ("RGBA", "gif"), ("RGBA", "tiff")]
)
def test_a_transparent_picture_is_laid_on_white(cases, tmp_path, mode, suffix):
    Image.open(cases / "labs/line_drawing.png").convert(mode).save(tmp_path / f"a.{suffix}")
    picture = read_still(tmp_path / f"a.{suffix}")
    assert (picture.getpixel((0, 0)), picture.getpixel((7, 16))) == ((255, 255, 255), (0, 0, 0))


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_video_is_turned_and_mirrored_as_its_matrix_says(tmp_path, turns, mirrored):
    pixels = np.zeros((32, 64, 3), np.uint8)
    pixels[:16, :16] = 255
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", rate=25, width=64, height=32)
        stream.set_display_rotation(90 * turns, hflip=mirrored)
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")), *stream.encode()])
    # FFmpeg turns anticlockwise, and then mirrors.
    expected = np.rot90(pixels, turns)[:, :: -1 if mirrored else 1]
    np.testing.assert_array_equal(np.asarray(next(frames_at(tmp_path / "a.mp4", [0]))) > 128, expected > 128)


def test_a_mirrored_video(cases):
    frame = np.asarray(next(frames_at(cases / "labs/mirrored.mp4", [0.5])))
    assert (frame[8::16, 8::16, 0] > 128).tolist() == [[False, True], [False, False]]


def test_the_linked_video_is_used_and_never_another_links_namesake(prepared, cases, write, chat, tmp_path):
    video = cases / "labs/linked/CAM_0042.mp4"
    [clip] = plan_clips(prepared(video.parent).corpus, [video.parent])
    assert clip.files == (video.resolve(),)
    for day in ("mon", "tue"):
        write(f"text/{day}/{day}.cha", chat("@Media:\tCAM_0042, video", f"{day} . \x150_900\x15"))
    moved = write("disk/tue/CAM_0042.mp4", video.read_bytes())
    assert [clip.files for clip in plan_clips(prepared(tmp_path / "text").corpus, [tmp_path / "disk"])] == [
        (),
        (moved,),
    ]


def test_other_users_have_no_access(prepared, cases, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("JAXCHILD_NO_CACHE")
    source = shutil.copytree(cases / "labs/linked", tmp_path / "in")
    prepared(source).corpus.save(tmp_path / "out/corpus")
    features(tmp_path / "out/corpus", preview=True)
    np.savez(source / "own.npz", vectors=np.ones((1, 4)), ids=["coder_a@0.4"])
    features(tmp_path / "out/corpus", arrays=source / "own.npz")
    (source / "a.txt").write_text("hi\n" * 20)
    open_corpus(source / "a.txt")
    made = [
        path for name in ("out", "cache") for path in (tmp_path / name).rglob("*") if path.name != ".lock"
    ]
    assert {"contact-sheet.html", "vectors.npy", "transcripts"} <= {path.name for path in made}
    assert [path for path in made if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


def test_a_cache_that_cannot_be_written_stops_nothing(write, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(blocked := write("file", "")))
    monkeypatch.delenv("JAXCHILD_NO_CACHE")
    assert len(open_corpus(write("a.txt", "hi\n" * 20)).utterances) == 20
    assert writable_folder(blocked / "tfds").is_dir()


def test_other_marks_of_an_empty_cell_are_no_words(read):
    assert read("a.csv", "speaker,text\nMOT,hi\nMOT,N/A\nMOT,#N/A\nMOT,<NA>\n").texts == ["hi"]
    assert read("b.csv", "speaker,text\nMOT,כדור\nMOT,NA\nMOT,NA\n").texts == ["כדור"]


def test_salt_without_its_header_is_refused(read):
    with pytest.raises(InputError, match="SALT"):
        read("a.txt", "C The dog want/3s it.\nE Where are your sock/s?\nC He jump/ed.\nE Yes.\n")


def test_an_age_is_childes_dbs_only_beside_its_other_columns(read):
    assert read("a.csv", "speaker,target_child_age,text\nMOT,2.5,hi\n").each("age_months") == [None]


def test_subtitles_of_silent_clips_are_no_loss(prepared, write, tmp_path):
    for name in "abc":
        write(f"{name}.vtt", "WEBVTT\n\n")
    write("d.vtt", "WEBVTT\n\n00:00.000 --> 00:01.000\nhi\n")
    assert prepared(tmp_path).texts == ["hi"]


@pytest.mark.parametrize(
    ("name", "kind", "levels", "options"),
    [
        ("a.tif", "float32", [0, 0.4, 1], {}),
        ("a.tif", "float32", [0, 102, 255], {}),
        ("a.tif", "int32", [0, 102, 255], {}),
        ("a.tif", "uint16", [0, 102 * 257, 65535], {}),
        ("a.pgm", "uint16", [0, 102 * 257, 65535], {}),
        ("a.png", "uint16", [0, 102 * 257, 7], {"transparency": 7}),
    ],
)
def test_deep_grey_keeps_its_shades(tmp_path, name, kind, levels, options):
    Image.fromarray(np.array([levels], kind)).save(tmp_path / name, **options)
    assert np.asarray(read_still(tmp_path / name))[0, :, 0].tolist() == [0, 102, 255]


def test_a_picture_with_no_known_white_is_named(tmp_path):
    Image.fromarray(np.array([[0, 4000]], "int32")).save(tmp_path / "a.tif")
    assert "Save it with 8 or 16 bits" in read_still(tmp_path / "a.tif").message


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_a_picture_is_turned_and_mirrored_as_exif_says(tmp_path, suffix):
    pixels = np.zeros((32, 64), np.uint8)
    pixels[:16, :16] = 255
    upright = [pixels, pixels[:, ::-1], pixels[::-1, ::-1], pixels[::-1]]
    upright += [pixels.T, pixels.T[:, ::-1], pixels.T[::-1, ::-1], pixels.T[::-1]]
    for orientation, expected in enumerate(upright, 1):
        exif = Image.Exif()
        exif[0x0112] = orientation
        Image.fromarray(pixels).save(tmp_path / f"a.{suffix}", exif=exif)
        shown = np.asarray(read_still(tmp_path / f"a.{suffix}"))[..., 0]
        np.testing.assert_array_equal(shown > 128, expected > 128)


@pytest.mark.parametrize("times", ["1,204.5\t1,206", "1.204,5\t1.206"])
def test_one_time_shows_what_marks_the_others_thousands(read, times):
    result = read("a.tsv", f"start\tend\ttext\n{times}\tlook\n")
    assert (result.each("start"), result.each("end")) == ([1204.5], [1206])


def test_a_table_without_speech_is_not_taken_for_elans(read):
    with pytest.raises(InputError, match="no header names a column of speech"):
        read("a.csv", "session,speaker,age,start,end\n" + "visit,MOT,18,20,22\n" * 5)
