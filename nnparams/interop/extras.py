"""What an adapter says when its framework is missing."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def required(extra: str) -> Iterator[None]:
    """A block of imports that `nnparams[extra]` installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"nnparams.interop.{extra} needs {extra} ({error}); run pip install 'nnparams[{extra}]'",
            name=error.name,
        ) from error
