"""Inputs that every machine makes alike, and torchvision's features of them.

With torchvision installed, `python -m tests.jaxchild.vision.reference` writes torchvision.npz again.
"""

from pathlib import Path

import numpy as np

from jaxchild.vision.conversion import tensor_shapes
from jaxchild.vision.resnext import RESNEXT50

STORED = Path(__file__).with_name("torchvision.npz")
PRETRAINED = "timm/resnet50.a1_in1k"


def random_tensors(architecture, seed=0):
    """A state dict in which no batch norm is the identity. RandomState's stream never changes."""
    random = np.random.RandomState(seed)
    tensors = {}
    for name, shape in tensor_shapes(architecture).items():
        if len(shape) == 4:
            low, high = np.array([-1, 1]) * np.sqrt(4 / np.prod(shape[1:]))
        else:
            low, high = (0.5, 1.2) if name.endswith(("weight", "var")) else (-0.3, 0.3)
        tensors[name] = random.uniform(low, high, shape).astype(np.float32)
    # A dead channel, where batch norm's epsilon decides the result.
    tensors["bn1.running_var"][0], tensors["bn1.weight"][0] = 0, 0.003
    return tensors


def images():
    """Odd and even sides at different depths, where a wrong padding shows."""
    blocks = np.random.RandomState(1).randint(0, 256, (3, 12, 10, 3)).astype(np.uint8)
    return blocks.repeat(6, axis=1).repeat(6, axis=2)[:, :70, :57]


def torchvision_features(name, tensors, pixels):
    import torch
    from torchvision import models, transforms

    model = models.get_model(name).eval()
    model.fc = torch.nn.Identity()
    model.load_state_dict({key: torch.tensor(value) for key, value in tensors.items() if key[:3] != "fc."})
    normalize = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    with torch.inference_mode():
        return model(torch.stack([normalize(transforms.ToTensor()(image)) for image in pixels])).numpy()


if __name__ == "__main__":
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    pretrained = load_file(hf_hub_download(PRETRAINED, "model.safetensors"))
    np.savez_compressed(
        STORED,
        resnext=torchvision_features("resnext50_32x4d", random_tensors(RESNEXT50), images()),
        pretrained=torchvision_features("resnet50", pretrained, images()),
    )
