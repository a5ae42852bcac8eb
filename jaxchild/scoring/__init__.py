"""Trained networks' forward passes, over any number of sentences."""
