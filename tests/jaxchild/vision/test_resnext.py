import numpy as np
import pytest

from jaxchild.errors import InputError
from jaxchild.vision.conversion import convert, tensor_shapes
from jaxchild.vision.resnext import RESNET50, RESNEXT50, Architecture, encode, map_ahead
from tests.jaxchild.vision.reference import STORED, images, random_tensors

SMALL = Architecture("small", groups=2, group_width=2, stem_width=2, blocks=(1,))


@pytest.mark.slow
def test_resnext_matches_torchvision_whatever_shares_its_batch():
    network = convert(random_tensors(RESNEXT50), "seeded")
    assert network.architecture == RESNEXT50
    expected = np.load(STORED)["resnext"]
    # Far enough apart that the tolerance cannot confuse two images.
    assert np.abs(expected[0] - expected[1]).max() > 1e-2 * expected.max()
    order = [0, 1, 2, 2, 1, 0, 1]
    found = np.array(list(encode(network, images()[order])))
    assert np.abs(found - expected[order]).max() < 1e-5 * expected.max()
    np.testing.assert_allclose(found[[5, 6, 3]], found[:3], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("architecture", "count"), [(RESNEXT50, 25_028_904), (RESNET50, 25_557_032)])
def test_sizes_are_those_that_torchvision_publishes(architecture, count):
    shapes = tensor_shapes(architecture)
    head = 2048 * 1000 + 1000
    assert sum(np.prod(shape) for name, shape in shapes.items() if "running" not in name) + head == count


def test_every_fault_of_a_checkpoint_is_named():
    tensors = random_tensors(SMALL)
    del tensors["layer1.0.bn2.running_mean"]
    tensors["layer1.0.se.weight"] = np.zeros(3)
    tensors["conv1.weight"] = np.zeros((2, 3, 3, 3))
    tensors["bn1.bias"][1] = np.nan
    tensors["layer1.0.bn3.running_var"][0] = -1
    with pytest.raises(InputError) as caught:
        convert(tensors, "mine.pth", SMALL)
    assert str(caught.value).startswith(
        "mine.pth is not a small. Missing: layer1.0.bn2.running_mean. Extra: layer1.0.se.weight. "
        "Misshapen: conv1.weight is [2, 3, 3, 3] and should be [2, 3, 7, 7]. "
        "NaN, infinite or a negative variance: bn1.bias, layer1.0.bn3.running_var."
    )


def test_a_deeper_network_and_two_networks_are_refused():
    shapes = tensor_shapes(RESNET50._replace(blocks=(3, 4, 7, 3)))
    deeper = {name: np.broadcast_to(np.int8(1), shape) for name, shape in shapes.items()}
    with pytest.raises(InputError, match=r"not a ResNet-50\. Extra: layer3\.6\.conv1\.weight.* and 10 more"):
        convert(deeper, "deeper")
    with pytest.raises(InputError, match="several prefixes"):
        convert(random_tensors(SMALL) | {"module.conv1.weight": np.zeros(1)}, "two", SMALL)


def test_map_ahead_keeps_order_and_does_not_run_away_from_its_reader():
    taken = []
    results = map_ahead(lambda n: n * n, (taken.append(n) or n for n in range(100)), threads=2)
    assert next(results) == 0
    assert len(taken) <= 5
    assert list(results) == [n * n for n in range(1, 100)]
