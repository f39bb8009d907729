"""Variables under autograd's operators, users' own primitives, and fused operations."""

import re
import subprocess
import sys

import autograd
import autograd.numpy as anp
import numpy as np
import pytest
from autograd.extend import defvjp, primitive
from autograd.test_util import check_grads

from nnparams import dtypes
from nnparams.autodiff import NotDifferentiableError, Variable, input, no_grad, operation, parameter
from tests.support import ROOT, run_python


@pytest.fixture
def w():
    return parameter(np.array([1.0, 2.0, 3.0]))


@primitive
def cube(x, scale=1.0):
    assert type(x) is np.ndarray
    return scale * x**3


@primitive
def sine_and_cosine(x):
    return np.sin(x), np.cos(x)


defvjp(cube, lambda ans, x, scale=1.0: lambda g: g * 3 * scale * x**2)
defvjp(sine_and_cosine, lambda ans, x: lambda g: g[0] * ans[1] - g[1] * ans[0])
scaled_square = operation("scaled_square", lambda x, a: a * x * x, lambda g, z, x, a: g * 2 * a * x)


def test_grad_takes_containers_and_gives_frozen_variables_zeros(w):
    def loss(p):
        return (p["w"] * p["rest"][0] * p["rest"][1])[p["index"]].sum()

    params = {"w": w, "rest": [input(np.full(3, 2.0)), np.ones(3)], "index": input([0, 2])}
    gradients = autograd.grad(loss)(params)
    assert type(gradients["w"]) is np.ndarray
    assert gradients["w"].tolist() == [2, 0, 2]
    assert [g.tolist() for g in gradients["rest"]] == [[0, 0, 0], [2, 0, 6]]
    assert w.grad is None
    assert autograd.grad(lambda x: (x * w).sum())(input(np.ones(3))).tolist() == [0, 0, 0]


@pytest.mark.parametrize("wrap", [parameter, np.array])
@pytest.mark.parametrize("multiply", [lambda x, w: x * w, lambda x, w: w * x, anp.multiply, np.multiply])
def test_other_variables_are_constants_to_grad(w, wrap, multiply):
    gradient = autograd.grad(lambda x: anp.sum(multiply(x, w) ** 2))(wrap([1.0, 1.0, 1.0]))
    assert type(gradient) is np.ndarray
    assert gradient.tolist() == [2, 8, 18]


@pytest.mark.parametrize("requires_grad", [True, False])
@pytest.mark.parametrize("product", [lambda x, w: x @ w, lambda x, w: anp.where(w, x, 0).sum()])
def test_autograds_own_rule_cannot_use_an_overwritten_variable(w, product, requires_grad):
    w.requires_grad = requires_grad
    vjp, _ = autograd.make_vjp(product)(np.ones(3), w)
    assert vjp(1.0).sum() in (6, 3)
    w -= 1
    with pytest.raises(RuntimeError, match="overwritten"):
        vjp(1.0)


@pytest.mark.parametrize("split", [anp.split, np.split, lambda v, _: np.unstack(v)])
def test_several_results_may_be_the_output(w, split):
    assert autograd.elementwise_grad(lambda v: split(v, 3))(w).tolist() == [1, 1, 1]
    assert autograd.elementwise_grad(lambda v: split(v, 3)[1:])(w).tolist() == [0, 1, 1]
    assert autograd.grad(lambda v: (np.stack(split(v, 3)) ** 2).sum())(w).tolist() == [2, 4, 6]
    slope = autograd.elementwise_grad(lambda v: split(v**3, 3))
    assert autograd.elementwise_grad(slope)(w).tolist() == [6, 12, 18]


def test_check_grads_passes_on_one_variable_and_with_a_frozen_one(w):
    np.random.seed(0)
    check_grads(lambda x: np.tanh(x) * x[0], modes=["rev"], order=2)(w)
    check_grads(lambda p: np.sin(p[0] * p[1]), modes=["rev"], order=2)([w, input(np.ones(3))])


def test_check_grads_passes_on_a_gpu(w, cuda):
    np.random.seed(0)
    check_grads(lambda x: np.tanh(x)[[0, 0]] @ x[1:], modes=["rev"], order=2)(parameter(w.to(cuda)))


def test_the_other_operators_work(w):
    value, gradient = autograd.value_and_grad(lambda x: x @ x)(w)
    assert (value, gradient.tolist()) == (14, [2, 4, 6])
    assert autograd.hessian(lambda x: (x**3).sum())(w).tolist() == np.diag([6, 12, 18]).tolist()
    assert autograd.grad(autograd.grad(autograd.grad(lambda x: x**4)))(parameter(2.0)) == 48


def test_grad_returns_arrays_that_can_be_written():
    gradient = autograd.grad(np.sum)(parameter(np.ones(5000)))
    gradient[0] = 2
    assert gradient.sum() == 5001


def test_a_bfloat16_scalar_can_be_used_many_times():
    x = parameter(np.array(2, dtypes.resolve("bfloat16")))
    gradient = autograd.grad(lambda x: x * x + x + anp.sum(x))(x)
    assert (gradient, gradient.dtype) == (6, x.dtype)


def test_no_grad_and_detach_act_inside_grad_but_no_grad_does_not_disable_it(w):
    def loss(params):
        with no_grad():
            constant = cube(params[0] * 1)
        return (params[0] * (constant + params[0].detach())).sum()

    assert autograd.grad(loss)([w])[0].tolist() == [2, 10, 30]
    with no_grad():
        assert autograd.grad(loss)([w])[0].tolist() == [2, 10, 30]


def test_a_python_float_is_refused_inside_grad(w):
    with pytest.raises(NotDifferentiableError, match=r"float\(\)"):
        autograd.grad(lambda x: x[0] * float(x[1]))(w)


def test_forward_mode_is_refused(w):
    with pytest.raises(NotDifferentiableError, match="forward mode"):
        autograd.make_jvp(np.sin)(w)(np.ones(3))


def test_a_primitive_gets_its_own_rule(w):
    straight_through = primitive(np.floor)
    kept = np.full(3, 7.0)
    defvjp(straight_through, lambda ans, x: lambda g: kept)
    straight_through(w).sum().backward()
    assert w.grad.tolist() == autograd.grad(lambda x: straight_through(x).sum())(w).tolist() == [7, 7, 7]
    assert not np.shares_memory(w.grad, kept)


@pytest.mark.parametrize(
    ("function", "second_derivative"),
    [
        (lambda x: cube(x, scale=2.0), lambda x: 12 * x),
        (lambda x: cube(x, 2.0), lambda x: 12 * x),
        (lambda x: sine_and_cosine(x)[0] - sine_and_cosine(x)[1], lambda x: np.cos(x) - np.sin(x)),
        (lambda x: scaled_square(x, 3.0), lambda x: np.full(3, 6)),
    ],
)
def test_custom_operations_have_second_derivatives(w, function, second_derivative):
    function(w).sum().backward(create_graph=True)
    slope, w.grad = w.grad, None
    slope.sum().backward()
    np.testing.assert_allclose(w.grad, second_derivative(w.data))
    np.random.seed(0)
    check_grads(function, modes=["rev"], order=2)(w)


def test_a_primitive_cannot_lose_a_gradient(w):
    def no_rule(x):
        return x * 2

    misshapen = primitive(no_rule)
    defvjp(misshapen, lambda ans, x: lambda g: g[:2])
    for differentiate in (lambda f: f(w).backward(), lambda f: autograd.grad(f)(w)):
        with pytest.raises(NotDifferentiableError, match="no_rule has no gradient rule"):
            differentiate(lambda x: primitive(no_rule)(x).sum())
        with pytest.raises(NotDifferentiableError, match=r"cube.*positional"):
            differentiate(lambda x: cube(x, scale=x).sum())
        with pytest.raises(NotDifferentiableError, match=r"scaled_square.*argument 1"):
            differentiate(lambda x: scaled_square(x, x).sum())
        with pytest.raises(ValueError, match=r"no_rule gave a gradient of shape \(2,\)"):
            differentiate(lambda x: misshapen(x).sum())


def test_a_primitives_rule_is_never_skipped(w):
    rounded, first_rounded = primitive(lambda x: np.round(x)), primitive(lambda items: np.round(items[0]))
    for function in rounded, first_rounded:
        defvjp(function, lambda ans, x: lambda g: g)
    for call in lambda x: rounded(x=x), lambda x: first_rounded([x]):
        for differentiate in call, autograd.elementwise_grad(call):
            with pytest.raises(NotDifferentiableError, match="keyword, a list"):
                differentiate(w)
        assert call(w.detach()).tolist() == [1, 2, 3]


def test_only_a_users_rule_makes_operations_look_for_primitives():
    program = """
        from nnparams.autodiff.bridge.internals import OWN_RULE_COUNT, PRIMITIVE_RULES
        print(len(PRIMITIVE_RULES) - OWN_RULE_COUNT)
    """
    assert run_python(program) == "0"


def test_a_primitives_plain_arguments_may_change_after_use(w):
    scale = np.ones(3)
    loss = (cube(w, scale) + cube(w, scale=scale)).sum()
    vjp, _ = autograd.make_vjp(lambda x: (cube(x, scale) + cube(x, scale=scale)).sum())(w)
    scale[:] = 9
    loss.backward()
    assert w.grad.tolist() == vjp(1.0).tolist() == [6, 24, 54]


def test_a_fused_operation_serves_plain_arrays_too(w):
    assert type(scaled_square(w.data, 2)) is np.ndarray
    assert type(scaled_square(w.detach(), 2)) is Variable
    assert autograd.grad(lambda x: anp.sum(scaled_square(x, 2)))(w.data).tolist() == [4, 8, 12]
    np.random.seed(0)
    check_grads(lambda x: scaled_square(anp.sin(x), 2), modes=["rev"], order=2)(w.data)


def test_only_the_bridge_knows_autograd():
    package = ROOT / "nnparams"
    pattern = re.compile(r"^\s*(from|import) (autograd|nnparams\.autodiff\.bridge\.)", re.MULTILINE)
    folders = {path.parent for path in package.rglob("*.py") if pattern.search(path.read_text("utf-8"))}
    assert folders == {package / "autodiff" / "bridge"}


def test_autograd_is_left_as_it_was_and_slow_imports_are_put_off():
    program = """
import sys
import autograd, autograd.numpy as anp, numpy as np
from autograd import core, tracer
from autograd.numpy import numpy_boxes, numpy_vjps, numpy_wrapper

def snapshot():
    spaces = [anp, anp.linalg, numpy_vjps, numpy_wrapper, core, tracer, numpy_boxes.ArrayBox]
    tables = [*map(vars, spaces), core.primitive_vjps, core.primitive_jvps]
    return [{key: id(value) for key, value in table.items()} for table in tables]

def stock_gradient():
    seen = []
    gradient = autograd.grad(lambda x: seen.append(type(x * x)) or anp.sum(anp.tanh(x)))(np.ones(2, "f"))
    return seen, gradient.dtype, gradient.tobytes()

before = snapshot(), stock_gradient()
import nnparams.autodiff as ad
assert not {"llvmlite", "ml_dtypes", "cupy"} & set(sys.modules)
anp.sum(ad.parameter([1.0]) * 2).backward()
autograd.grad(lambda x: anp.tanh(x)[0])(ad.parameter([1.0]))
assert (snapshot(), stock_gradient()) == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)
