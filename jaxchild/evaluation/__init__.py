"""The analyses of Wang et al. (2023), for any model. They take arrays or a scoring function, and no JAX."""

from jaxchild.evaluation.losses import perplexity

__all__ = ["perplexity"]
