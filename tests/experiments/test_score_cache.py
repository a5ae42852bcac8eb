import numpy as np
import pytest

from experiments.analysis_tools import cache


def test_scores_that_cannot_be_written_are_still_given_back(tmp_path):
    folder = tmp_path / "cache"
    folder.write_text("a file stands where the folder should be")
    with pytest.warns(UserWarning, match="Scores cannot be kept") as caught:
        for name, scores in {"one": [1.0], "two": [2.0, 3.0]}.items():
            assert not cache.has(folder, name)
            cache.store(folder, name, np.array(scores))
            assert cache.has(folder, name) and cache.load(folder, name).tolist() == scores
    assert len(caught) == 1 and cache.load(tmp_path, "one") is None
