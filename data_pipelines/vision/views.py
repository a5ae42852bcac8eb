"""Kept until trial_images.py takes this from frames.py."""

from data_pipelines.vision.frames import SIDE as SIDE
