"""Set sentences aside before any is sampled.

"Whatever the sample happens to lack" would leave mostly long sentences for the test.
"""

import hashlib
from collections.abc import Sequence

_VAL_PERCENT, _TEST_PERCENT = 5, 15


def split_of(words: Sequence[str]) -> str:
    """The one split in which these words may occur, under any cue."""
    percentile = int.from_bytes(hashlib.sha256(" ".join(words).encode()).digest()[:4]) % 100
    return "val" if percentile < _VAL_PERCENT else "test" if percentile >= 100 - _TEST_PERCENT else "train"
