"""Each hand-written gradient against finite differences, in every layout."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxchild.ops.cells import CELLS, State
from jaxchild.ops.compute import Compute, Lanes
from jaxchild.ops.lanes import place
from jaxchild.ops.lookup import Excerpt, look_up
from jaxchild.ops.matmul import affine, dense, in_panels, times_panels
from jaxchild.ops.packing import pack
from jaxchild.ops.recurrence import hidden_states
from jaxchild.ops.softmax import softmax_losses, softmax_total

# Eight utterances, so that the packed loop narrows. The last lane stays empty.
LENGTHS, STEPS, SIZE, LANES = np.array([2, 5, 1, 3, 1, 2, 4, 1]), 5, 3, Lanes(5, 5)
BATCH = len(LENGTHS)
LAYOUTS = {"packed": Compute((16, 24, 40)), "padded": Compute(), "lanes": Compute(lanes=LANES)}
every_layout = pytest.mark.parametrize("compute", LAYOUTS.values(), ids=LAYOUTS)


def packing_for(compute):
    return pack(LENGTHS, STEPS, compute, place(LENGTHS, LANES)[0])


def assert_gradient(function, *shapes):
    """Compare the slope in every single coordinate of every argument."""
    random = np.random.default_rng(0)
    sizes = np.cumsum([np.prod(shape) for shape in shapes])

    def total(flat):
        arguments = [
            part.reshape(shape) for part, shape in zip(jnp.split(flat, sizes[:-1]), shapes, strict=True)
        ]
        output = function(*arguments)
        return (output * np.random.default_rng(1).normal(size=output.shape).astype(np.float32)).sum()

    @jax.jit
    def slopes(flat):
        nudges = 0.01 * jnp.concatenate([jnp.eye(len(flat)), -jnp.eye(len(flat))])
        above, below = jax.lax.map(lambda nudge: total(flat + nudge), nudges).reshape(2, -1)
        return jax.grad(total)(flat), (above - below) / 0.02

    written, numerical = slopes(0.7 * random.normal(size=sizes[-1]).astype(np.float32))
    assert all(np.abs(part).max() > 0.05 for part in np.split(numerical, sizes[:-1]))
    np.testing.assert_allclose(written, numerical, atol=1e-3, rtol=1e-3)


@pytest.mark.slow
@every_layout
@pytest.mark.parametrize(("name", "starts_at_zero"), [*((name, True) for name in CELLS), ("lstm", False)])
def test_the_recurrence(name, starts_at_zero, compute):
    gates = SIZE * (4 if CELLS[name].has_cell_state else 1)

    def states(inputs, kernel, *initial):
        packing, start = packing_for(compute), State(*initial) if initial else None
        return packing.spread(
            hidden_states(packing.gather(inputs), kernel, start, packing, CELLS[name], compute)
        )

    initial = [] if starts_at_zero else [(BATCH, SIZE)] * 2
    assert_gradient(states, (BATCH, STEPS, gates), (SIZE, gates), *initial)


@every_layout
def test_dense(compute):
    def outputs(inputs, kernel, bias):
        packing = packing_for(compute)
        return packing.spread(dense(packing.gather(inputs), kernel, bias, packing.used_rows, compute))

    assert_gradient(outputs, (BATCH, STEPS, SIZE), (SIZE, 4), (4,))


@pytest.mark.parametrize("columns", [100, 192, 200])
def test_a_kernel_in_panels_gives_the_plain_product(columns):
    inputs, kernel = (np.random.default_rng(0).random(shape, np.float32) for shape in ((4, 5), (5, columns)))
    product = jax.jit(lambda: times_panels(inputs, in_panels(kernel), LAYOUTS["packed"]))()
    np.testing.assert_allclose(product[:, :columns], inputs @ kernel, rtol=1e-5)


@every_layout
def test_affine(compute):
    assert_gradient(lambda *arguments: affine(*arguments, compute), (BATCH, SIZE), (4, SIZE), (4,))


@pytest.mark.slow
@every_layout
@pytest.mark.parametrize(("words", "has_bias"), [(6, True), (50, False)])
def test_the_softmax(words, has_bias, compute):
    targets = np.random.default_rng(2).integers(words, size=(BATCH, STEPS))

    def losses(hidden, weight, bias=None):
        packing = packing_for(compute)
        rows, wanted = packing.gather(hidden), packing.gather(targets)
        each = softmax_losses(rows, weight, bias, wanted, packing.used_rows, compute)
        is_counted = packing.is_real & (wanted % 3 > 0)
        total = softmax_total(rows, weight, bias, wanted, is_counted, packing.used_rows, compute)
        return jnp.append(packing.spread(each), total / 4)

    assert_gradient(losses, (BATCH, STEPS, SIZE), (words, SIZE), *[(words,)] * has_bias)


@pytest.mark.parametrize("words", [3, 40])
def test_a_lookup_adds_up_the_gradients_of_repeated_words(words):
    random = np.random.default_rng(0)
    table, ids, slopes = (
        random.random((words, 2), np.float32),
        random.integers(3, size=(2, 4)),
        random.random((2, 4, 2)),
    )
    expected = np.zeros_like(table)
    np.add.at(expected, ids, slopes)

    @jax.jit
    def gradients(table):
        def total(table, ids, compute):
            return (look_up(table, ids, compute) * slopes).sum()

        excerpt = Excerpt.of(table, ids)
        of_excerpt = jax.grad(total)(excerpt.rows, excerpt.slot_of[ids], LAYOUTS["packed"])
        return jax.grad(total)(table, ids, LAYOUTS["padded"]), excerpt._replace(rows=of_excerpt).whole()

    np.testing.assert_allclose(gradients(table), [expected] * 2, rtol=1e-6)
