"""TensorFlow, for reading data only: the tf.data pipeline that feeds image features to training."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from types import ModuleType

import numpy as np
from jaxtyping import Float, Int

_CHUNKS_AHEAD = 2


def tf_data_stream(
    gather: Callable[[np.ndarray], np.ndarray], frame_indices: Int[np.ndarray, "chunk *shape"]
) -> Iterator[Float[np.ndarray, "*shape feature"]]:
    """Yield each chunk's rows, read ahead of training. Reading whole chunks is 20 times as fast as rows."""
    tf = load_tensorflow()
    options = tf.data.Options()
    # Nothing here gains from tuning, and its threads would take time from training.
    options.autotune.enabled = False
    options.threading.private_threadpool_size = 1
    dataset = tf.data.Dataset.from_tensor_slices(frame_indices).map(
        lambda chunk: tf.numpy_function(gather, [chunk], tf.float16, stateful=False)
    )
    return dataset.prefetch(_CHUNKS_AHEAD).with_options(options).as_numpy_iterator()


@cache
def load_tensorflow() -> ModuleType:
    """Import TensorFlow quietly, off the accelerators and off the network. It may not be installed."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # oneDNN prints a notice at any log level. It only speeds up arithmetic, and none is done here.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    # Google's storage client would otherwise ask a cloud metadata server for credentials.
    os.environ.setdefault("NO_GCE_CHECK", "true")
    import tensorflow as tf

    # This fails if the user's own program has already started TensorFlow. Its choice of devices then stands.
    with suppress(RuntimeError):
        tf.config.set_visible_devices([], "GPU")
    return tf


@cache
def load_tfds() -> ModuleType:
    load_tensorflow()
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.utils import gcs_utils

    # A new builder may look for itself in Google's bucket, and there is no public switch for that.
    gcs_utils._is_gcs_disabled = True
    tfds.disable_progress_bar()
    return tfds
