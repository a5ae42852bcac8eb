"""Feature extraction against eager torchvision, on the CPU: `python -m experiments.benchmark.extraction`."""

import statistics
import tempfile
import warnings
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter, process_time
from typing import Annotated, Any

import jax
import numpy as np
from PIL import Image
from typer import Option

from data_pipelines.vision.clips import Clip
from data_pipelines.vision.extraction import Viewing, encode_clips
from data_pipelines.vision.frames import read_frames
from jaxchild.commands import run_command
from jaxchild.errors import InputError, unknown_name
from jaxchild.files import write_json
from jaxchild.machine import usable_cores
from jaxchild.vision.conversion import convert
from jaxchild.vision.resnext import PIXEL_MEAN, PIXEL_SD

Contender = Callable[[Sequence[Clip]], np.ndarray]
_NETWORKS = ("resnext50_32x4d", "resnet50")
_WARM_UP = 4
_IDLE_MACHINE_SHARE = 0.85


def extraction(
    network: Annotated[str, Option(help=" or ".join(_NETWORKS))] = _NETWORKS[0],
    images: Annotated[int, Option(min=_WARM_UP, help="Images in a round.")] = 32,
    rounds: Annotated[int, Option(min=1)] = 5,
    batch: Annotated[list[int] | None, Option(min=1, help="For torchvision. [default: 1, 8, 32]")] = None,
    cpu_time: Annotated[
        bool, Option("--cpu-time", help="Count CPU time: for one core of a busy machine, under taskset.")
    ] = False,
    json: Annotated[Path | None, Option(metavar="FILE", help="Also write the figures here.")] = None,
) -> None:
    """Time JPEG files to features, with the same weights, in alternating rounds."""
    if network not in _NETWORKS:
        raise unknown_name("network", network, _NETWORKS)
    if find_spec("torchvision") is None:
        raise InputError("This benchmark needs torchvision. Run: pip install torchvision")
    if cpu_time and usable_cores() > 1:
        raise InputError("On several cores, CPU time counts PyTorch's waiting. Run it under: taskset -c 0")
    with tempfile.TemporaryDirectory() as folder:
        contenders, clips = _contenders(network, batch or [1, 8, 32]), _clips(Path(folder), images)
        result = compare(contenders, clips, rounds, process_time if cpu_time else perf_counter)
    if (share := result["core_share"]) < _IDLE_MACHINE_SHARE:
        # PyTorch's threads wait for each other, so a busy machine slows it more than jaxchild.
        message = f"The rounds had only {share:.0%} of the cores. Repeat them on an idle machine."
        warnings.warn(message, stacklevel=1)
    print(f"{network} in {rounds} rounds of {images} images; cores: {usable_cores()}")
    for name, speed in result["images_per_second"].items():
        print(f"  {name:<24}{speed:8.2f} images/s")
    ratios = result["ratios"]
    print(
        f"jaxchild is {statistics.median(ratios):.2f} times as fast as {result['best_baseline']} "
        f"({min(ratios):.2f} to {max(ratios):.2f} by round). "
        f"Features differ by at most {result['difference']:.0e} of the largest."
    )
    if json:
        write_json(json, {"network": network, "cores": usable_cores(), "cpu_time": cpu_time, **result})


def compare(
    contenders: dict[str, Contender], clips: Sequence[Clip], rounds: int, clock: Callable[[], float]
) -> dict[str, Any]:
    """Compare the first contender's speed with that of the fastest other one."""
    ours, *baselines = contenders
    outputs = {name: run(clips[:_WARM_UP]) for name, run in contenders.items()}
    difference = max(np.abs(outputs[name] - outputs[ours]).max() for name in baselines)
    speeds: dict[str, list[float]] = {name: [] for name in contenders}
    begun, busy = clock(), process_time()
    for _ in range(rounds):
        for name, run in contenders.items():
            start = clock()
            run(clips)
            speeds[name].append(len(clips) / (clock() - start))
    medians = {name: statistics.median(values) for name, values in speeds.items()}
    best = max(baselines, key=medians.__getitem__)
    return {
        "images_per_second": medians,
        "core_share": (process_time() - busy) / (clock() - begun) / usable_cores(),
        "best_baseline": best,
        "ratios": [one / other for one, other in zip(speeds[ours], speeds[best], strict=True)],
        "difference": float(difference / np.abs(outputs[ours]).max()),
    }


def _clips(folder: Path, count: int) -> list[Clip]:
    random = np.random.default_rng(0)
    paths = [folder / f"{number}.jpg" for number in range(count)]
    for path in paths:
        Image.fromarray(random.integers(0, 256, (30, 40, 3), np.uint8)).resize((640, 480)).save(path)
    return [Clip(path.name, (path,)) for path in paths]


def _contenders(name: str, batches: Sequence[int]) -> dict[str, Contender]:
    import torch
    import torchvision

    jax.config.update("jax_platforms", "cpu")
    torch.set_num_threads(usable_cores())
    model = torchvision.models.get_model(name).eval()
    model.fc = torch.nn.Identity()
    network = convert({key: tensor.numpy() for key, tensor in model.state_dict().items()}, name)
    steps = torchvision.transforms
    to_tensor = steps.Compose([steps.ToTensor(), steps.Normalize(PIXEL_MEAN, PIXEL_SD)])

    def ours(clips: Sequence[Clip]) -> np.ndarray:
        return np.concatenate([vectors[:, 0] for _, vectors in encode_clips(network, clips, Viewing(0))])

    def eager(size: int) -> Contender:
        def run(clips: Sequence[Clip]) -> np.ndarray:
            images = torch.stack([to_tensor(read_frames(clip, 0)[0][0].image) for clip in clips])
            with torch.inference_mode():
                return torch.cat([model(batch) for batch in images.split(size)]).numpy()

        return run

    return {"jaxchild": ours, **{f"torchvision, batch {size}": eager(size) for size in batches}}


if __name__ == "__main__":
    run_command(extraction)
