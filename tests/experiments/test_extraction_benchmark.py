import itertools

import numpy as np
import pytest

from experiments.benchmark import extraction
from jaxchild.errors import InputError


def test_rounds_alternate_and_the_ratio_is_to_the_fastest_baseline(monkeypatch):
    clock, order = [0.0], []
    monkeypatch.setattr(extraction, "process_time", lambda: clock[0])
    monkeypatch.setattr(extraction, "usable_cores", lambda: 4)

    def taking(name, seconds, value):
        def run(clips):
            clock[0] += seconds
            order.append(name)
            return np.full(3, value)

        return name, run

    contenders = dict([taking("ours", 1, 2.0), taking("slow", 8, 2.0), taking("fast", 2, 2.5)])
    result = extraction.compare(contenders, range(8), rounds=2, clock=lambda: clock[0])
    assert order == list(itertools.islice(itertools.cycle(contenders), 9))
    assert result == {
        "images_per_second": {"ours": 8, "slow": 1, "fast": 4},
        "core_share": 0.25,
        "best_baseline": "fast",
        "ratios": [2, 2],
        "difference": 0.25,
    }


def test_without_torchvision_it_says_what_to_install(monkeypatch):
    monkeypatch.setattr(extraction, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="pip install torchvision"):
        extraction.extraction()
