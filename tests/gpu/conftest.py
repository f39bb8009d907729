from tests.nn.conftest import seeded  # noqa: F401
