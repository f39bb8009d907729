import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from nnparams import Variable, nn
from nnparams.interop.torch import initialize
from nnparams.nn import attention
from nnparams.nn import scaled_dot_product_attention as attend
from tests.nn.cases import assert_same_state, close, copy_into, sample
from tests.nn.twins import assert_agrees
from tests.support import run_python, traced_memory

torch_attend = torch.nn.functional.scaled_dot_product_attention


@pytest.fixture(autouse=True)
def twice_differentiable():
    with sdpa_kernel(SDPBackend.MATH):
        yield


def arrays(*shapes):
    return [sample(*shape, seed=seed) for seed, shape in enumerate(shapes)]


def as_tensors(options):
    return {name: torch.tensor(x) if isinstance(x, np.ndarray) else x for name, x in options.items()}


def hidden(*shape):
    """It hides some keys, but never the first."""
    return (sample(*shape, seed=7) > 0.3) & (np.arange(shape[-1]) > 0)


HEADS = (2, 2, 5, 4), (2, 2, 7, 4), (2, 2, 7, 3)
FUNCTION = {
    "plain": (HEADS, {}),
    "kept weights": (((2, 2, 5, 4),) * 3, {"is_causal": True, "scale": 0.7}),
    "causal": (HEADS, {"is_causal": True}),
    "causal, with few keys": (((1, 2, 7, 2), (1, 2, 3, 2), (1, 2, 3, 1)), {"is_causal": True}),
    "boolean mask": (HEADS, {"attn_mask": ~hidden(2, 1, 5, 7)}),
    "a query with no key": (HEADS, {"attn_mask": np.arange(5)[:, None] > 0}),
    "added mask": (HEADS, {"attn_mask": np.where(hidden(5, 7), -np.inf, sample(5, 7))}),
    "learnt mask": ((*HEADS, (2, 5, 7)), {}),
    "matrices": (((5, 4), (7, 4), (7, 3)), {}),
    "broadcast": (((2, 3, 2, 5, 4), (3, 1, 7, 4), (1, 7, 3)), {"attn_mask": ~hidden(3, 1, 1, 7)}),
    "grouped": (((2, 4, 5, 4), *HEADS[1:]), {"enable_gqa": True}),
}


def check_function(case, device):
    shapes, options = FUNCTION[case]
    assert_agrees(
        lambda *given: attend(*given, **options),
        lambda *given: torch_attend(*given, **as_tensors(options)),
        arrays(*shapes),
        device=device,
    )


@pytest.mark.parametrize("is_tiled", [False, True])
@pytest.mark.parametrize("case", FUNCTION)
def test_the_function_agrees_with_pytorch_to_second_order(case, is_tiled, monkeypatch):
    if is_tiled:
        monkeypatch.setattr(attention, "_QUERIES", 1)
        monkeypatch.setattr(attention, "_SCORES_ON_CPU", 1)
    check_function(case, "cpu")


SELF, CROSS = [(5, 2, 6)], [(5, 2, 6), (3, 2, 6), (3, 2, 6)]
LATER = ~np.tri(5, dtype=bool)
LAYER = {
    "self": ({}, SELF, {}),
    "causal": ({}, SELF, {"attn_mask": LATER, "is_causal": True, "need_weights": False}),
    "cross": ({"bias": False}, CROSS, {"attn_mask": hidden(4, 5, 3), "key_padding_mask": hidden(2, 3)}),
    "other widths": (
        {"kdim": 4, "vdim": 2, "batch_first": True},
        [(2, 5, 6), (2, 3, 4), (2, 3, 2)],
        {"key_padding_mask": hidden(2, 3), "need_weights": False},
    ),
    "unbatched": ({}, [(5, 6)], {"key_padding_mask": sample(5), "average_attn_weights": False}),
    "added keys": (
        {"add_bias_kv": True, "add_zero_attn": True},
        SELF,
        {"attn_mask": LATER, "is_causal": True},
    ),
}


def check_layer(case, device):
    built, shapes, options = LAYER[case]
    layer = nn.MultiheadAttention(6, 2, **built, bias_init="normal", dtype="float64", device=device)
    twin = copy_into(torch.nn.MultiheadAttention(6, 2, **built).double(), layer)
    assert_agrees(
        lambda *given: layer(*(given * 3)[:3], **options),
        lambda *given: twin(*(given * 3)[:3], **as_tensors(options)),
        arrays(*shapes),
        layer.parameters(),
        twin.parameters(),
        device,
    )


@pytest.mark.parametrize("case", LAYER)
def test_the_layer_agrees_with_pytorch_to_second_order(case):
    check_layer(case, "cpu")


def test_both_agree_with_pytorch_on_a_gpu(cuda):
    check_function("causal", cuda)
    check_function("boolean mask", cuda)
    check_layer("added keys", cuda)
    check_layer("other widths", cuda)


@pytest.mark.parametrize("built", [{"add_bias_kv": True}, {"kdim": 3}])
@pytest.mark.parametrize("weight_init", [None, "orthogonal"])
def test_equal_names_give_equal_weights(built, weight_init):
    twin = torch.nn.MultiheadAttention(6, 2, **built)
    initialize(twin, weight_init and {"*weight": weight_init}, rng=5)
    expected = {name: tensor.numpy() for name, tensor in twin.state_dict().items()}
    layer = nn.MultiheadAttention(6, 2, **built, weight_init=weight_init, rng=5)
    assert_same_state(layer.state_dict(), expected)
    layer.initialize(rng=5)
    assert_same_state(layer.state_dict(), expected)


def test_is_causal_needs_no_mask():
    layer, x = nn.MultiheadAttention(6, 2), sample(5, 2, 6)
    close(layer(x, x, x, is_causal=True)[1].data, layer(x, x, x, attn_mask=LATER)[1].data)


def test_an_infinite_gradient_at_a_masked_key_goes_no_further():
    layer, x = nn.MultiheadAttention(6, 2), sample(5, 6)
    layer(x, x, x, is_causal=True)[1].backward(np.where(LATER, np.inf, sample(5, 5)))
    assert np.isfinite(layer.in_proj_weight.grad).all()


def test_dropout_falls_on_the_weights():
    query, key = arrays((9, 4), (9, 4))
    weights = attend(query, key, np.eye(9))
    close(attend(query, key, np.eye(9), dropout_p=0.4, rng=3), nn.dropout(weights, 0.4, rng=3))
    layer, x = nn.MultiheadAttention(4, 1, dropout=0.5), query
    assert not layer(x, x, x)[1].data.all() and layer.eval()(x, x, x)[1].data.all()


def test_infinities_and_nan_stay_in_their_own_query():
    query, key, value = (x[:, ::2] for x in arrays((5, 2), (19, 2), (19, 4)))
    query[:3, 0] = np.inf, np.nan, 1e300
    with np.errstate(invalid="ignore"):
        actual = attend(query, key, value)
    close(actual, torch_attend(*map(torch.tensor, (query, key, value))))
    assert np.isnan(actual[:2]).all() and np.isfinite(actual[2:]).all()


@pytest.mark.parametrize("sizes", [(0, 3, 4), (2, 0, 4), (2, 3, 0)])
def test_an_empty_axis_gives_zeros(sizes):
    batch, queries, keys = sizes
    given = [Variable(x, requires_grad=True) for x in arrays((batch, queries, 2), *[(batch, keys, 2)] * 2)]
    out = attend(*given, is_causal=True)
    out.sum().backward()
    assert out.shape == (batch, queries, 2) and not out.data.any() and not any(x.grad.any() for x in given)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_keeps_its_dtype(dtype):
    layer, x = nn.MultiheadAttention(6, 2, dtype=dtype), sample(5, 2, 6)
    out, weights = layer(x, x, x, attn_mask=LATER)
    mixed = attend(out, out, out, sample(2, 2))
    mixed.sum().backward()
    assert out.dtype == weights.dtype == mixed.dtype == layer.in_proj_weight.grad.dtype == dtype


def test_memory_is_linear_in_the_length():
    def peak(length):
        x = Variable(np.ones((1, 2, length, 16), "f"), requires_grad=True)
        with traced_memory() as memory:
            attend(x, x, x, is_causal=True).sum().backward()
        return memory.peak

    peak(1024)
    assert peak(4096) < 5 * peak(1024)


def test_sequence_layers_do_not_depend_on_the_thread_count():
    code = """if True:
        import hashlib, nnparams
        from nnparams import nn
        x = nnparams.normal((3, 512, 64), rng=0)
        y = nn.GRU(64, 64, rng=2)(nn.LSTM(64, 64, rng=1)(x)[0])[0]
        y = nn.MultiheadAttention(64, 4, batch_first=True, rng=3)(y, y, y, need_weights=False)[0]
        (y * y).sum().backward()
        print(hashlib.sha256(y.data.tobytes() + x.grad.tobytes()).hexdigest())
    """
    assert run_python(code, NNPARAMS_NUM_THREADS="1") == run_python(code, NNPARAMS_NUM_THREADS="3")


X = np.zeros((5, 2, 6))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.MultiheadAttention(6, 4), "num_heads=4 does not divide"),
        (lambda: nn.MultiheadAttention(6, 2)(X, X[:, :1], X[:, :1]), r"give them \(L, batch, 6\)"),
        (lambda: nn.MultiheadAttention(6, 2)(X, X, X, LATER), r"key_padding_mask has shape \(5, 5\)"),
        (lambda: attend(X, X, X, np.ones((2, 2), int)), "attn_mask has dtype int"),
        (lambda: attend(X, X, X, LATER), r"must broadcast to \(5, 2, 2\)"),
        (lambda: attend(X, X[:2], X[:2]), "enable_gqa=True"),
        (lambda: attend(X, X[:2], X[:2], enable_gqa=True), "must divide"),
        (lambda: attend(X[0, 0], X, X), r"shapes \(6,\)"),
    ],
)
def test_bad_input_is_refused_by_name(call, message):
    with pytest.raises(ValueError, match=message):
        call()
