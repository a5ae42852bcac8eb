"""The tf.data pipeline that reads image features from their store while the model trains."""

from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Float, Int

from data_pipelines.offline_tensorflow import load_tensorflow

_CHUNKS_AHEAD = 2


def tf_data_stream(
    gather: Callable[[np.ndarray], np.ndarray], frame_indices: Int[np.ndarray, "chunk *shape"]
) -> Iterator[Float[np.ndarray, "*shape feature"]]:
    """Each chunk's rows, in order, read ahead. A chunk at a time is 20 times as fast as a row at a time."""
    tf = load_tensorflow()
    options = tf.data.Options()
    # Nothing here gains from tuning, and its threads would take time from training.
    options.autotune.enabled = False
    options.threading.private_threadpool_size = 1
    dataset = tf.data.Dataset.from_tensor_slices(frame_indices).map(
        lambda chunk: tf.numpy_function(gather, [chunk], tf.float16, stateful=False)
    )
    return dataset.prefetch(_CHUNKS_AHEAD).with_options(options).as_numpy_iterator()
