"""TensorFlow for reading data only: quiet, off the accelerators, and off the network."""

import os
from contextlib import suppress
from functools import cache
from types import ModuleType


@cache
def load_tensorflow() -> ModuleType:
    """Raises ModuleNotFoundError if TensorFlow is not installed."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # oneDNN announces itself whatever the log level, and no arithmetic is done here.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    # Google's storage client would otherwise ask a cloud metadata server for credentials.
    os.environ.setdefault("NO_GCE_CHECK", "true")
    import tensorflow as tf

    # It is too late if the user's own program has started TensorFlow, and then the devices are its choice.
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
