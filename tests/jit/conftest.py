import functools

import pytest

from nnparams import devices


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def put(request):
    """Moves an array to each device in turn."""
    device = request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"
    return functools.partial(devices.to_device, device=device)
