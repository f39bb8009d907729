"""The real CuPy on two GPUs that the CPU emulates. docs/testing.md says what that can and cannot show.

`build` compiles CuPy with no CUDA, and edits it to call `driver.start` and `libraries.install` as it is
imported. NVRTC compiles CuPy's kernels to PTX as usual. `translate` turns any PTX into C, and `runtime.c`
launches that on host memory.
"""
