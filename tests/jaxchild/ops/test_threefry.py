import jax
import numpy as np
import pytest

from jaxchild.ops.threefry import bernoulli


@pytest.mark.parametrize("chance", [0.0, 0.3, 0.9, 1.0])
def test_the_draws_are_jaxs_own(chance):
    key, chance, places = jax.random.key(7), np.float32(chance), np.array([0, 5, 399, 2**30], np.int32)
    np.testing.assert_array_equal(
        bernoulli(key, chance, (3, 50, 70)), jax.random.bernoulli(key, chance, (3, 50, 70))
    )
    expected = [jax.random.bernoulli(jax.random.fold_in(key, place), chance, (2, 99)) for place in places]
    np.testing.assert_array_equal(bernoulli(key, chance, (2, 99), places), expected)
