"""The speed of our trainer beside two PyTorch baselines and the hardware's limit, in one run."""
