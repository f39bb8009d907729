import pytest

from nnparams.random import global_generator


@pytest.fixture(autouse=True)
def seeded():
    before = global_generator.state
    global_generator.seed(0)
    yield
    global_generator.state = before
