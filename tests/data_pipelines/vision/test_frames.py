import struct
from fractions import Fraction
from random import Random

import av
import numpy as np
import pytest
from PIL import Image

from data_pipelines.vision.clips import Clip, Problem, frame_times, plan_clips
from data_pipelines.vision.frames import augment, crop, frames_at, random_box, read_frames
from jaxchild.data.corpus import Corpus, Utterance
from jaxchild.errors import InputError


def levels(path, times):
    return [f.reason if isinstance(f, Problem) else np.mean(f) for f in frames_at(path, times)]


def brightest_corner(image):
    pixels = np.asarray(image.resize((2, 2), Image.Resampling.BOX)).sum(axis=2)
    return ("top left", "top right", "bottom left", "bottom right")[pixels.argmax()]


MARKED = np.zeros((48, 64, 3), np.uint8)
MARKED[:24, :32] = 255


def test_five_frames_a_second_from_one_to_thirty_two():
    assert frame_times(1.1, 1.7) == (1.1, 1.3, 1.5)
    assert frame_times(3, 3.05) == frame_times(3, None) == (3,)
    assert frame_times(0, 60) == pytest.approx(np.arange(32) / 5)


def test_a_variable_rate_gives_the_frame_at_the_time(shared):
    assert levels(shared / "data/video/variable-rate.mp4", [3.0]) == [pytest.approx(3000 / 25, abs=1.5)]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.mts", "a.avi"])
def test_any_time_gives_the_last_frame_shown_by_then(tmp_path, film, name):
    random = np.random.RandomState(0)
    shown = 40 * np.cumsum([0, *random.randint(1, 9, 29)])
    late = 1400 * name.endswith("mts")  # such a file's clock does not start at 0
    codec = "mpeg4" if name.endswith("avi") else "libx264"
    path = film(tmp_path / name, range(8, 248, 8), shown + late, codec)
    for _ in range(8):
        times = np.sort([*random.randint(0, shown[-1], 3), random.choice(shown)])
        expected = 8 * np.searchsorted(shown, times, side="right")
        assert levels(path, times / 1000) == pytest.approx(expected, abs=3)
    assert levels(path, [shown[-1] / 1000, shown[-1] / 1000 + 1]) == [
        pytest.approx(240, abs=3),
        "time past the end",
    ]
    assert levels(path, [3600]) == ["time past the end"]


def test_damage_costs_its_own_frames_and_no_wrong_picture_is_given(tmp_path, film):
    noise = np.random.RandomState(0).randint(0, 30, (28, 48, 64, 1)).repeat(3, axis=3)
    pictures = (noise + 8 * np.arange(28)[:, None, None, None]).astype(np.uint8)
    path = film(tmp_path / "a.mp4", pictures, range(0, 2800, 100))
    times = np.arange(28) / 10
    before = levels(path, times)
    with av.open(str(path)) as container:
        key = [packet for packet in container.demux() if packet.is_keyframe][1]
    content = bytearray(path.read_bytes())
    content[key.pos + 20 : key.pos + key.size] = b"\xff" * (key.size - 20)
    path.write_bytes(content)
    after = levels(path, times)
    assert after[7:14] == ["video damaged"] * 7
    assert after[:4] == before[:4] and after[14:] == before[14:]
    assert all(now in (then, "video damaged") for now, then in zip(after, before, strict=True))
    path.write_bytes(content[:500])
    assert levels(path, [0, 1]) == ["video damaged"] * 2


@pytest.mark.parametrize(
    ("matrix", "rotate", "corner"),
    [
        ((1, 0, 0, 1), 0, "top left"),
        ((0, 1, -1, 0), 0, "top right"),  # a phone held upright: ISO 14496-12 sends (x, y) to (-y, x)
        ((0, -1, 1, 0), 0, "bottom left"),
        ((-1, 0, 0, -1), 0, "bottom right"),
        ((1, 0, 0, 1), 90, "top right"),
        ((-1, 0, 0, -1), 180, "top left"),
    ],
)
def test_rotation_flags_and_the_setting(tmp_path, film, matrix, rotate, corner):
    path = film(tmp_path / "a.mp4", [MARKED] * 2, [0, 100])
    content = bytearray(path.read_bytes())
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, a, b, 0, c, d)
    path.write_bytes(content)
    [frame], _ = read_frames(Clip("a", (path,), (0.0,)), rotate)
    assert brightest_corner(frame.image) == corner


def test_wide_pixels_are_made_square(tmp_path, film):
    [frame] = frames_at(film(tmp_path / "a.mp4", [0, 0], [0, 100], aspect=Fraction(3, 2)), [0])
    assert frame.size == (96, 48)


def test_stills_of_every_kind(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # turn clockwise
    Image.fromarray(MARKED).save(tmp_path / "phone.jpg", exif=exif)
    Image.fromarray(np.full((9, 9), 0x4000, np.uint16)).save(tmp_path / "deep.png")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "phone.jpg").read_bytes()[:-40])
    files = tuple(tmp_path / name for name in ("phone.jpg", "cut.jpg", "deep.png"))
    (phone, deep), [problem] = read_frames(Clip("stills", files), 0)
    assert brightest_corner(phone.image) == "top right"
    assert np.mean(deep.image) == 0x40
    assert problem.reason == "image damaged" and "cut.jpg" in problem.message


@pytest.mark.parametrize(
    ("size", "resized", "corner"), [((640, 480), (341, 256), (58, 32)), ((90, 160), (256, 455), (16, 131))]
)
def test_the_crop_lies_sixteen_pixels_below_the_centre(size, resized, corner):
    image = Image.fromarray(np.random.RandomState(0).randint(40, 200, (*size[::-1], 3)).astype(np.uint8))
    whole = np.asarray(image.resize(resized, Image.Resampling.BICUBIC), int)
    assert np.abs(crop(image) - whole[corner[1] :, corner[0] :][:224, :224]).max() <= 1


def test_augmentations_follow_the_appendix():
    random = Random(0)
    boxes = np.array([random_box(random) for _ in range(5000)])
    widths, heights = (boxes[:, 2:] - boxes[:, :2]).T
    areas = widths * heights / 224**2
    assert boxes.min() == 0 and boxes.max() == 224
    assert (areas.min(), areas.max()) == pytest.approx((0.2, 1), abs=0.01)
    assert np.abs(np.log(widths / heights)).max() == pytest.approx(np.log(4 / 3), abs=0.01)
    assert areas.mean() == pytest.approx(0.539, abs=0.01)  # of torchvision's RandomResizedCrop.get_params

    pixels = np.zeros((224, 224, 3), np.uint8)
    pixels[..., 0], pixels[::2, :, 1] = np.arange(224), 255  # a ramp shows a mirror, and stripes a blur
    views = np.array([augment(Image.fromarray(pixels), random) for _ in range(120)])
    assert np.mean(views[:, 0, 0, 0] > views[:, 0, -1, 0]) == pytest.approx(0.5, abs=0.15)
    assert 0.25 < np.mean(views[:, :, 0, 1].std(axis=1) < 50) < 0.55


def plan(tmp_path, files, *facts, places=None):
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    corpus = Corpus(tuple(Utterance(("a",), "train", **fact) for fact in facts), "toy")
    found = {
        number: [path.relative_to(tmp_path).as_posix() for path in clip.files] or clip.problems[0].reason
        for clip, numbers in plan_clips(corpus, places or [tmp_path]).items()
        for number in numbers
    }
    return [found[number] for number in range(len(facts))]


def test_a_session_finds_its_video_and_never_guesses(tmp_path):
    files = ["x/Visit.1.MOV", "talk.mp4", "a/twice.mp4", "b/twice.mp4", "Ann/day.mp4", "Bo/day.mp4"]
    sessions = ["visit.1", "talk.en", "twice", "b/twice", "lost"]
    facts = [{"session": name, "start": 0} for name in sessions] + [{"session": "talk"}]
    facts += [{"session": "day", "child": child, "start": 0} for child in ("Bo", "Cy")]
    assert plan(tmp_path, files, *facts) == [
        ["x/Visit.1.MOV"], ["talk.mp4"], "several videos of one name", ["b/twice.mp4"], "video not found",
        "no time or image", ["Bo/day.mp4"], "video not found",
    ]  # fmt: skip
    assert plan(tmp_path, [], facts[4], places=[tmp_path / "talk.mp4"]) == [["talk.mp4"]]
    with pytest.raises(InputError, match=r"No video is called 'lost'.*--media"):
        plan(tmp_path, [], facts[4])


def test_named_frames_are_used_if_there_are_any_and_else_the_video(tmp_path):
    fact = {"session": "v", "start": 0, "images": ("v_0.jpg", "v_1.jpg")}
    assert plan(tmp_path, ["v.avi"], fact) == [["v.avi"]]
    assert (
        plan(tmp_path, ["train_5fps/v_1.jpg"], fact, {"images": ("train_5fps\\v_1.jpg",)})
        == [["train_5fps/v_1.jpg"]] * 2
    )
