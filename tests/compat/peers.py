"""Importing the libraries that the dialects and the porting page are checked against."""

import functools
import os
import sys
import types
import warnings
from unittest import mock

import numpy as np


@functools.cache
def chainer():
    """Chainer 7.8.1, which predates NumPy 2 and Python 3.12."""
    # Its start-up check needs pkg_resources and numpy.distutils, and only ever prints warnings.
    sys.modules["chainer._environment_check"] = types.SimpleNamespace(check=lambda: None)
    sctypes = {"int": [np.int8, np.int16, np.int32, np.int64]}
    with warnings.catch_warnings(action="ignore"), mock.patch.object(np, "sctypes", sctypes, create=True):
        import chainer
    return chainer


@functools.cache
def keras():
    with mock.patch.dict(os.environ, KERAS_BACKEND="jax"):
        import keras
    return keras
