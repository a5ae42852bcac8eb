"""Apply `jaxchild.evaluation` to a run: every seed, beside the baselines, into tidy tables."""
