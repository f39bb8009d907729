from tests.support import run_python


def test_a_missing_framework_names_its_extra_and_spoils_nothing_else():
    printed = run_python(
        """
        import importlib, sys
        sys.modules.update(torch=None, jax=None, dask=None)
        import nnparams, nnparams.interop
        for name in ("torch", "jax", "dask"):
            try:
                importlib.import_module(f"nnparams.interop.{name}")
            except ImportError as error:
                print(str(error).split()[-1])
        print(nnparams.zeros(2, 3).shape)
        """
    )
    assert printed.splitlines() == ["'nnparams[torch]'", "'nnparams[jax]'", "'nnparams[dask]'", "(2, 3)"]
