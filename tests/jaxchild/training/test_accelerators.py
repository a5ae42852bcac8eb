"""What can be known of the accelerator step without an accelerator."""

import re
from functools import cache

import jax
import numpy as np
import pytest

from experiments.benchmark.ahead_of_time import collectives
from jaxchild import InputError
from jaxchild.models.contract import architectures
from jaxchild.models.network import named_arrays
from jaxchild.models.ngram import CountedModel
from jaxchild.ops.mesh import seed_mesh
from jaxchild.scoring.stacks import Stack, on_stacks
from jaxchild.training import hardware, mesh
from jaxchild.training.mesh import traced_step
from jaxchild.training.mesh_plan import CAN_FUSE, Tuning
from tests.toys import experiment, finish, start

# One preset of each of our own models. Other tests register theirs later.
NEURAL = [
    next(iter(model.presets))
    for model in architectures().values()
    if not model.is_a(CountedModel) and getattr(model, "module", model).__module__.startswith("jaxchild.")
]


@cache
def lowered(platform, preset, precision="float32", *assignments):
    smaller = ["data.examples=200"] * preset.startswith("srn")
    task = experiment(preset, f"train.precision={precision}", *smaller, *assignments).task
    # Loops stay loops, which is quicker to lower and leaves more to check.
    tuning = Tuning.guess(task, platform, 2)._replace(unroll=False)
    traced = traced_step(task, seed_mesh(jax.devices()), tuning)
    return task, str(traced.jaxpr), traced.lower(lowering_platforms=(platform,)).as_text()


def repeating_scatters(text):
    """The operands and result of each scatter whose indices are not promised to be unique."""
    scatters = re.findall(r'"stablehlo\.scatter"(.*?\}\) : [^\n]*)', text, re.DOTALL)
    assert len(scatters) == text.count('stablehlo.scatter"')
    return [each.rpartition("}) : ")[2] for each in scatters if "unique_indices = true" not in each]


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        *((preset, "float32") for preset in NEURAL),
        ("lstm", "bfloat16"),
        ("contrastive", "float32", "model.encoder=lstm"),
    ],
    ids="-".join,
)
def test_a_gpus_step_has_no_scatter_with_repeated_indices_and_no_loop_of_unknown_length(case):
    _, jaxpr, text = lowered("cuda", *case)
    assert not repeating_scatters(text)
    assert not re.search(r"\bwhile\[", jaxpr) and "scan[" in jaxpr


def test_a_scatter_with_repeated_indices_would_be_noticed():
    gradient = jax.jit(jax.grad(lambda table, ids: table[ids].sum()))
    assert len(repeating_scatters(gradient.lower(np.ones((5, 3)), np.zeros(4, int)).as_text())) == 1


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
    task, jaxpr, text = lowered(platform, preset, precision)
    assert not collectives(text)
    assert not re.search(r"callback|infeed|outfeed", text)
    # A choice by platform is made when the program is compiled.
    assert len(re.findall(r"\bcond\[", jaxpr)) == jaxpr.count("branches_platforms=(")
    assert len(re.findall(r"jax\.buffer_donor|tf\.aliasing_output", text)) == len(
        named_arrays(task.template.state)
    )
    products = re.findall(r"stablehlo\.dot_general.*", text)
    if precision == "float32":
        # Without HIGHEST, a GPU or TPU would round float32 operands unasked.
        assert products and all("HIGHEST" in product for product in products)
    elif precision == "tf32":
        assert task.settings.precision == "tensorfloat32"
        # All but the output bias's and the lookup's gradients, which are sums.
        assert sum("[HIGH, HIGH]" in product for product in products) == len(products) - 2
    else:
        assert any("xbf16>) -> " in product and product.endswith("xf32>") for product in products)


def test_this_xla_knows_the_options_that_make_a_gpu_repeat():
    for options in [mesh._REPEATABLE, *[mesh._FUSED] * CAN_FUSE]:
        assert options["xla_gpu_autotune_level"] == 0
        assert jax.jit(lambda x: 2 * x, compiler_options=options)(2) == 4


def test_collectives_would_be_noticed():
    assert collectives(
        jax.pmap(lambda x: jax.lax.psum(x, "i"), "i").lower(jax.numpy.ones(len(jax.devices()))).as_text()
    )


def test_scoring_threads_use_the_device_that_holds_the_weights():
    def doubled(stack, _):
        return stack.call(lambda network: 2 * network.embedding[...]).devices()

    with jax.default_device(chosen := jax.devices()[2]):
        stack = Stack.alone(jax.device_get(experiment("cbow", "model.width=8").task.initial(0).state.network))
        assert list(on_stacks(doubled, [stack], [0])) == [(0, [{chosen}])]


def test_two_cudnns_are_refused_with_the_cure(monkeypatch):
    hardware._refuse_two_cudnns()
    monkeypatch.setattr(hardware.metadata, "version", lambda _: "9.10")
    with pytest.raises(InputError, match=r"both CUDA 12 and 13.*new environment"):
        hardware._refuse_two_cudnns()


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_is_done_without_and_never_given_to_xla(tmp_path):
    (tmp_path / "file").touch()
    blocked = {"XDG_CACHE_HOME": str(tmp_path / "file"), "JAX_COMPILATION_CACHE_DIR": ""}
    output, errors = finish(start("tests.jaxchild.training.test_accelerators", **blocked))
    assert (output, errors) == (f"{tmp_path / 'file' / 'jaxchild' / 'compiled'} 4.0 False\n", "")


if __name__ == "__main__":
    from jax.extend.backend import get_compile_options

    hardware.cache_compilations()
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    is_given = b"autotune_cache_dir" in get_compile_options(1, 1).SerializeAsString()
    print(jax.config.jax_compilation_cache_dir, jax.jit(lambda x: 2 * x)(2.0), is_given)
