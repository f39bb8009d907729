"""Deciding whether two large draws come from one distribution."""

import numpy as np
from scipy import stats


def assert_same_law(ours, theirs):
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    assert ours.shape == theirs.shape
    if len(np.unique(theirs)) <= 2:  # not random
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)
        return
    # A float32 draw may hit 0 by chance, so one stray zero is allowed along each axis.
    assert np.abs((ours == 0).sum(axis=0) - (theirs == 0).sum(axis=0)).max() <= 1
    assert _is_orthogonal(ours) == _is_orthogonal(theirs)
    ours, theirs = ours[ours != 0], theirs[theirs != 0]
    assert stats.ks_2samp(ours, theirs, method="asymp").pvalue > 1e-5
    assert abs(ours.std() / theirs.std() - 1) < 5 / np.sqrt(ours.size)
    assert abs(stats.kurtosis(ours) - stats.kurtosis(theirs)) < 35 / np.sqrt(ours.size)


def _is_orthogonal(weight):
    """Whether it is a multiple of an orthogonal matrix, with its first axis apart, and with its last."""
    matrices = weight.reshape(len(weight), -1), weight.reshape(-1, weight.shape[-1])
    spectra = (np.linalg.svd(matrix, compute_uv=False) for matrix in matrices)
    return [bool(spectrum[-1] > 0.999 * spectrum[0]) for spectrum in spectra]
