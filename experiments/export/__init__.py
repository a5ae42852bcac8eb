"""One seed of a run as a Hugging Face folder."""
