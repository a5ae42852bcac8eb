"""Placing utterances in lanes, and weights in halves."""

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxchild.ops.compute import Lanes
from jaxchild.ops.halves import Halves
from jaxchild.ops.lanes import fewest_lanes, fitting, place


@settings(derandomize=True, deadline=None, max_examples=200)
@given(lengths=st.lists(st.integers(1, 9), min_size=1, max_size=12), number=st.integers(1, 6))
def test_a_batch_is_said_to_fit_only_if_every_position_has_a_row_of_its_own(lengths, number):
    lanes = Lanes(number, 9)
    first_rows, fits = place(np.array(lengths), lanes)
    rows = [
        first + number * time
        for first, length in zip(first_rows, lengths, strict=True)
        for time in range(length)
    ]
    assert fits == (len(set(rows)) == len(rows) and max(rows) < lanes.rows)
    assert fitting(np.array([lengths]), lanes) == [fits]
    assert fits or (len(lengths) > number and sum(lengths) > lanes.rows / 2)


def test_lanes_are_used_only_where_they_spare_rows():
    assert fewest_lanes(np.array([2] * 10_000 + [8]), 16) == Lanes(5, 8)
    assert fewest_lanes(np.array([7, 8]), 16) is None


def test_halves_are_the_bfloat16_rounding_and_the_whole_weight():
    random = np.random.default_rng(0)
    drawn = random.normal(size=200_000) * 10.0 ** random.integers(-30, 30, 200_000)
    weights = np.array([*drawn, 0.0, -0.0, np.inf, 3.4e38, 1 + 2**-8, 1 + 3 * 2**-8], np.float32)
    halves = jax.jit(Halves.of)(weights)
    joined = np.asarray(halves.joined())
    np.testing.assert_array_equal(np.asarray(halves.rounded), weights.astype(jnp.bfloat16))
    lost = weights.view(np.int32) - joined.view(np.int32)
    rounds_down_from_halfway = weights.view(np.int32) & 0x1FFFF == 0x8000
    np.testing.assert_array_equal(lost, rounds_down_from_halfway)
    np.testing.assert_array_equal(Halves.of(joined).joined(), joined)
    assert jnp.isnan(Halves.of(jnp.array([np.nan, -np.nan])).joined()).all()
