"""What can be known of the accelerator step without an accelerator."""

import re

import jax
import pytest

from experiments.benchmark.ahead_of_time import collectives, traced_step
from jaxchild.models.weights import named_arrays
from tests.toys import experiment


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize(
    ("preset", "precision"),
    [
        ("lstm", "float32"),
        ("lstm", "bfloat16"),
        ("lstm", "tf32"),
        ("cbow", "bfloat16"),
        ("captioning_lstm", "float32"),
        ("srn_questions", "float32"),
        ("transformer", "float32"),
        ("masked_transformer", "bfloat16"),
    ],
)
def test_the_step_lowers_with_no_host_calls_branches_or_collectives(platform, preset, precision):
    smaller = ["data.examples=200"] * preset.startswith("srn")
    task = experiment(preset, f"train.precision={precision}", *smaller).task
    text = traced_step(task, jax.devices(), 2, platform).lower(lowering_platforms=(platform,)).as_text()
    assert not collectives(text)
    assert not re.search(r"callback|infeed|outfeed|stablehlo\.(case|if)\b", text)
    assert len(re.findall(r"jax\.buffer_donor|tf\.aliasing_output", text)) == len(
        named_arrays(task.template.state)
    )
    products = re.findall(r"stablehlo\.dot_general.*", text)
    if precision == "float32":
        # Without HIGHEST, a GPU or TPU would round float32 operands unasked.
        assert products and all("HIGHEST" in product for product in products)
    elif precision == "tf32":
        assert task.settings.precision == "tensorfloat32"
        # All but the output bias's gradient, which is a sum.
        assert sum("[HIGH, HIGH]" in product for product in products) == len(products) - 1
    else:
        assert any("xbf16>) -> " in product and product.endswith("xf32>") for product in products)


def test_collectives_would_be_noticed():
    assert collectives(
        jax.pmap(lambda x: jax.lax.psum(x, "i"), "i").lower(jax.numpy.ones(len(jax.devices()))).as_text()
    )
