"""The paper's crop of a frame, and its augmentations."""

import math
from random import Random

from PIL import Image, ImageFilter

SIDE = 224
_SHORT_SIDE, _BELOW_CENTRE = 256, 16
_AREAS, _RATIOS, _BLUR_RADII = (0.2, 1.0), (3 / 4, 4 / 3), (0.1, 2.0)
_TRIES = 10


def crop(image: Image.Image) -> Image.Image:
    """The plain view. An image of that size is taken to be cropped already, as the authors' frames are."""
    if image.size == (SIDE, SIDE):
        return image
    width, height = (length * _SHORT_SIDE // min(image.size) for length in image.size)
    left, top = (width - SIDE) // 2, (height - SIDE) // 2 + _BELOW_CENTRE
    across, down = image.width / width, image.height / height
    # Only the part that is kept is resized.
    right, bottom = min((left + SIDE) * across, image.width), min((top + SIDE) * down, image.height)
    return image.resize((SIDE, SIDE), Image.Resampling.BICUBIC, (left * across, top * down, right, bottom))


def augment(plain: Image.Image, random: Random) -> Image.Image:
    """torchvision's RandomResizedCrop, then a blur and a mirror, each half of the time."""
    view = plain.crop(random_box(random)).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    if random.random() < 0.5:
        view = view.filter(ImageFilter.GaussianBlur(random.uniform(*_BLUR_RADII)))
    return view.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else view


def random_box(random: Random) -> tuple[int, int, int, int]:
    for _ in range(_TRIES):
        area = SIDE**2 * random.uniform(*_AREAS)
        ratio = math.exp(random.uniform(*map(math.log, _RATIOS)))
        width, height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if max(width, height) <= SIDE:
            left, top = (int(random.random() * (SIDE - length + 1)) for length in (width, height))
            return left, top, left + width, top + height
    return 0, 0, SIDE, SIDE
