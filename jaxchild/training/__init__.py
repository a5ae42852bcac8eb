"""One trainer for every neural model: `loop.py` drives the seeds, and `step.py` is what each one does."""
