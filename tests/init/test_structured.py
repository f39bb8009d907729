import math

import numpy as np
import pytest
import torch
from scipy import stats

from nnparams import bilinear, delta_orthogonal, devices, dirac, init, nn, orthogonal, sparse
from nnparams.init import haar
from nnparams.init.fans import Axes
from nnparams.init.sparse import _survivors
from tests.support import DTYPES, assert_same_bits, traced_memory


def assert_orthonormal(matrix, tolerance=1e-5, gain=1):
    matrix = devices.to_device(matrix, "cpu").astype(float) / gain
    gram = matrix @ matrix.T if len(matrix) <= matrix.shape[1] else matrix.T @ matrix
    np.testing.assert_allclose(gram, np.eye(len(gram)), rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    "shape",
    [(1, 1), (2, 2), (33, 33), (65, 200), (200, 65), (1100, 1100), (1, 10**7), (10**6, 3), (300, 20000)],
)
def test_orthogonal_is_orthonormal(shape):
    assert_orthonormal(orthogonal(shape, gain=1.5, rng=1).data, gain=1.5)


def test_orthogonal_follows_the_layout():
    assert_orthonormal(orthogonal((8, 4, 3, 3), rng=1).data.reshape(8, 36))
    assert_orthonormal(orthogonal((3, 3, 4, 8), layout="...io", rng=1).data.reshape(36, 8))
    assert_orthonormal(orthogonal((4, 8, 3), layout="io...", rng=1).data.swapaxes(0, 1).reshape(8, 12))
    assert_orthonormal(orthogonal((12, 3, 4), layout="ioo", rng=1).data.reshape(12, 12))
    experts = orthogonal((40, 3, 70), layout="obi", rng=1).data.swapaxes(0, 1)
    for expert in experts:
        assert_orthonormal(expert)
    assert abs(experts[0] - experts[1]).max() > 0.1


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_half_orthogonal_is_computed_wide_and_rounded_once(dtype):
    assert_same_bits(orthogonal(4, 4, dtype=dtype, rng=2).data, orthogonal(4, 4, rng=2).data.astype(dtype))


@pytest.mark.parametrize("size", [3, 40])
def test_orthogonal_has_the_haar_law(size):
    ours = orthogonal((3000, size, size), layout="boi", rng=3).data.astype(float)
    scipys = stats.ortho_group.rvs(size, 3000, random_state=0)
    for statistic in (
        lambda q: q[:, 0, 0],
        lambda q: q[:, -1, -1],
        lambda q: q[:, -1, 0] * q[:, 0, -1],
        lambda q: np.einsum("bij,bji->b", q, q),
        lambda q: np.sign(np.linalg.det(q)),
    ):
        assert stats.ks_2samp(statistic(ours), statistic(scipys), method="asymp").pvalue > 1e-3
    traces = np.einsum("bii->b", ours)
    assert abs(ours[:, 0, 0].mean()) < 4 / math.sqrt(3000 * size)
    assert abs(traces.mean()) < 0.07 and abs(traces.var() - 1) < 0.1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [5, 200])
def test_a_reflector_of_no_length_does_no_harm(size):
    matrices = init.Normal().generate((1, size, size), rng=4)
    matrices[0, -1, -1] = matrices[0, 1] = 0
    haar.orthonormalise(matrices, 1.0)
    assert_orthonormal(matrices[0])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("shape", [(1024, 1024), (2000, 500), (16, 100_000), (40, 30_000), (10**6, 1)])
def test_orthogonal_peaks_within_three_times_the_matrix(shape, dtype):
    orthogonal(2, 2, dtype=dtype)
    with traced_memory() as memory:
        orthogonal(shape, dtype=dtype)
    assert memory.peak <= 3 * 4 * math.prod(shape)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("kind", "shape"), [(init.Orthogonal, (70, 45)), (init.DeltaOrthogonal, (6, 4, 3))])
def test_a_gpu_agrees_on_orthogonal_matrices(cuda, kind, shape, dtype):
    drawn = kind().generate(shape, dtype=dtype, device=cuda, rng=5)
    assert devices.device_of(drawn) == cuda
    expected = kind().generate(shape, dtype=dtype, rng=5).astype(float)
    np.testing.assert_allclose(
        drawn.get().astype(float), expected, rtol=1e-2 * (drawn.itemsize == 2), atol=2e-6
    )


def convolve(x, weight, **keywords):
    return torch.nn.functional.conv2d(x, torch.from_numpy(weight.data), padding=1, **keywords)


def test_a_delta_orthogonal_convolution_preserves_norms():
    x = torch.randn(2, 8, 5, 5, generator=torch.Generator().manual_seed(0))
    y = convolve(x, delta_orthogonal((12, 8, 3, 3), gain=2, rng=6))
    torch.testing.assert_close(y.norm(dim=1), 2 * x.norm(dim=1))


@pytest.mark.parametrize("groups", [1, 4, 64])
def test_a_grouped_layer_gets_a_matrix_for_each_group(groups):
    x = torch.randn(2, 64, 5, 5, generator=torch.Generator().manual_seed(0))
    layer = nn.Conv2d(64, 64, 3, groups=groups, weight_init="delta_orthogonal", rng=1)
    torch.testing.assert_close(convolve(x, layer.weight, groups=groups).norm(dim=1), x.norm(dim=1))


def test_each_gate_is_orthogonal_unless_one_group_is_asked_for():
    lstm = Axes("oi", 4)
    for gate in np.split(init.Orthogonal().for_layer(lstm).generate((32, 8), rng=1), 4):
        assert_orthonormal(gate)
    as_one = init.Orthogonal(groups=1).for_layer(lstm).generate((32, 8), rng=1)
    assert_same_bits(as_one, init.Orthogonal().generate((32, 8), rng=1))


@pytest.mark.parametrize("groups", [1, 2, 6])
@pytest.mark.parametrize(("rank", "mode"), [(1, "linear"), (2, "bilinear"), (3, "trilinear")])
@pytest.mark.parametrize("stride", [2, 3, 4])
def test_bilinear_is_pytorchs_interpolation_away_from_the_border(stride, rank, mode, groups):
    x = torch.randn(1, 6, *[4] * rank, generator=torch.Generator().manual_seed(0))
    weight = bilinear((6, 6 // groups, *[2 * stride - stride % 2] * rank), groups=groups).data
    upsample = getattr(torch.nn.functional, f"conv_transpose{rank}d")
    y = upsample(x, torch.from_numpy(weight), stride=stride, padding=stride // 2, groups=groups)
    expected = torch.nn.functional.interpolate(x, scale_factor=stride, mode=mode)
    inside = ..., *[slice(stride, -stride)] * rank
    torch.testing.assert_close(y[inside], expected[inside])


def test_bilinear_follows_the_layout_and_knows_a_depthwise_weight():
    grouped = bilinear((6, 3, 4, 3), groups=2).data
    assert_same_bits(bilinear((6, 3, 4, 3), layout="io...", groups=2).data, grouped)
    assert_same_bits(bilinear((4, 3, 3, 6), layout="...io", groups=2).data, grouped.transpose(2, 3, 1, 0))
    assert_same_bits(bilinear((6, 1, 4, 4)).data, bilinear((6, 1, 4, 4), groups=6).data)


@pytest.mark.parametrize("groups", [1, 2, 6])
def test_a_dirac_convolution_preserves_its_input(groups):
    x = torch.randn(2, 6, 5, 5, generator=torch.Generator().manual_seed(0))
    assert torch.equal(convolve(x, dirac((6, 6 // groups, 3, 3), groups=groups), groups=groups), x)


@pytest.mark.parametrize(("shape", "groups"), [((6, 4, 3), 1), ((6, 4, 2, 4), 2), ((9, 2, 1, 3, 2), 3)])
def test_dirac_is_pytorchs(shape, groups):
    expected = torch.nn.init.dirac_(torch.empty(shape), groups).numpy()
    assert_same_bits(dirac(shape, groups=groups).data, expected)
    assert_same_bits(dirac(shape[::-1], layout="...io", groups=groups).data, expected.T)


@pytest.mark.parametrize("sparsity", [0, 0.01, 0.33, 0.9, 1])
def test_sparse_has_its_zeros_in_each_column(sparsity):
    values = sparse(701, 400, sparsity=sparsity, rng=7).data
    assert ((values == 0).sum(axis=0) == math.ceil(sparsity * 701)).all()
    assert not np.signbit(values[values == 0]).any()


def test_sparse_places_its_zeros_evenly_among_normal_values():
    values = sparse(50, 4000, sparsity=0.5, std=0.3, rng=8).data
    assert stats.kstest(values[values != 0], stats.norm(0, 0.3).cdf).pvalue > 1e-3
    np.testing.assert_allclose(np.corrcoef(values == 0), np.eye(50), atol=0.09)
    np.testing.assert_allclose((values == 0).mean(axis=1), 0.5, atol=0.035)


def test_tied_words_still_give_the_exact_count():
    words = np.array([[5, 1, 5, 5, 9], [4, 3, 2, 1, 0]], np.uint32)
    assert _survivors(words, 2).tolist() == [
        [False, False, True, True, True],
        [True, True, True, False, False],
    ]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sparse(3, 3, sparsity=90), "sparsity=90 is not a fraction"),
        (lambda: sparse((3, 3, 3), sparsity=0.5), "not a matrix"),
        (lambda: orthogonal(3), "no input and output axes"),
        (lambda: orthogonal(3, 3, gain=1e6, dtype="float16"), "gain=1000000.0 can reach"),
        (lambda: dirac((3, 3, 3), groups=2), "groups=2 does not divide"),
        (lambda: orthogonal(3, 3, groups=2), "groups=2 does not divide"),
        (lambda: bilinear((3, 3, 3), layout="o..."), "one o axis and one i axis"),
        (lambda: dirac((3, 3, 3), layout="ioo"), "one o axis"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
