"""The run folder: training into it, its checkpoints and results, and the trained models that it holds."""
