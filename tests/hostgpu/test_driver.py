"""What only the emulator does, or survives."""

import pytest

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.emulated


def test_a_misaligned_store_is_an_error():
    source = 'extern "C" __global__ void put(float4 *p) { *p = make_float4(1, 2, 3, 4); }'
    with pytest.raises(cupy.cuda.driver.CUDADriverError, match="misaligned"):
        cupy.RawKernel(source, "put")((1,), (1,), (cupy.zeros(8, "f")[1:],))


def test_an_array_on_another_gpu_is_an_error():
    with cupy.cuda.Device(1):
        x = cupy.zeros(3)
    with pytest.raises(ValueError, match="current device"):
        x + x


def test_a_routine_with_no_host_version_is_an_error():
    with pytest.raises(NotImplementedError, match="curand"):
        cupy.random.rand(3)


def test_launches_are_counted():
    from tests.hostgpu import driver

    x, before = cupy.zeros(3), driver.launches()
    x * x + x
    assert driver.launches() == before + 2
