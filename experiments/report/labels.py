"""Write a word beside each point of a scatter plot, so that no two overlap."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes

Boxes = Float[np.ndarray, "box 4"]

_FONT_SIZE = 7
_MARKER_RADIUS = 3
# In points. A word further away than the first gets a line to its point.
_DISTANCES = (4, 9, 15, 22, 30, 40, 52, 66)
_ANGLES = np.radians([0, 180, 90, 270, 45, 135, 315, 225, 22, 158, 338, 202, 68, 112, 292, 248])


def label_points(
    axes: Axes, points: Float[np.ndarray, "word 2"], words: Sequence[str], colours: Sequence[str]
) -> None:
    """Give each word the nearest free place, in crowded parts first. The layout must be frozen."""
    to_points = 72 / axes.figure.dpi
    centres = axes.transData.transform(points) * to_points
    frame = np.array([axes.bbox.extents]) * to_points
    taken = np.hstack([centres - _MARKER_RADIUS, centres + _MARKER_RADIUS])
    directions = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], 1)
    crowding = np.exp(-np.linalg.norm(centres[:, None] - centres, axis=2) / 20).sum(1)
    for index in np.argsort(-crowding):
        text = axes.text(0, 0, words[index], size=_FONT_SIZE, color=colours[index], ha="center", va="center")
        half = np.array(text.get_window_extent().size) * to_points / 2 + (1, 0.4)
        anchors = np.concatenate([centres[index] + distance * directions for distance in _DISTANCES])
        middles = (
            anchors
            + np.tile(directions / np.abs(directions).max(1, keepdims=True), (len(_DISTANCES), 1)) * half
        )
        boxes = np.hstack([middles - half, middles + half])
        outside = 4 * half.prod() - _overlaps(boxes, frame)
        best = int(np.argmin(np.round(_overlaps(boxes, taken) + outside, 3)))
        taken = np.vstack([taken, boxes[best]])
        middle, anchor = axes.transData.inverted().transform(
            np.array([middles[best], anchors[best]]) / to_points
        )
        text.set_position(middle)
        if best >= len(_ANGLES):
            ends = zip(points[index], anchor, strict=True)
            axes.plot(*ends, color=colours[index], linewidth=0.35, zorder=0.5, scalex=False, scaley=False)


def _overlaps(boxes: Boxes, others: Boxes) -> Float[np.ndarray, " box"]:
    sides = np.minimum(boxes[:, None, 2:], others[:, 2:]) - np.maximum(boxes[:, None, :2], others[:, :2])
    return np.maximum(sides, 0).prod(2).sum(1)
