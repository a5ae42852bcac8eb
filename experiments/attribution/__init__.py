"""Which speech taught this? Many models, each trained on a random half of the input, can tell."""
