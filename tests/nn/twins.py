"""Comparing a function of several arrays with PyTorch's, to second order."""

import autograd
import numpy as np
import torch

from nnparams import Variable, devices
from tests.nn.cases import close, sample


def leaves(results):
    if isinstance(results, tuple):
        return [leaf for result in results for leaf in leaves(result)]
    return [] if results is None else [results]


def _energy(results, convert):
    """A scalar that is curved in each result, and weighs each element differently."""
    return sum(((x + x * x) * convert(sample(*x.shape, seed=9))).sum() for x in leaves(results))


def assert_agrees(ours, theirs, inputs, parameters=(), their_parameters=(), device="cpu"):
    """The results, the gradients, and the gradients of the gradients' size, on the tape and in autograd."""

    def place(array):
        return devices.to_device(array, device)

    tensors = [torch.tensor(x, requires_grad=True) for x in inputs]
    expected, sources = theirs(*tensors), [*tensors, *their_parameters]
    first = torch.autograd.grad(_energy(expected, torch.tensor), sources, create_graph=True)
    second = torch.autograd.grad(sum((g * g).sum() for g in first), sources, retain_graph=True)
    of_first_input = torch.autograd.grad((first[0] * first[0]).sum(), tensors[0])[0]

    variables = [Variable(place(x), requires_grad=True) for x in inputs]
    everything = [*variables, *parameters]

    def gradients(scalar, **options):
        for variable in everything:
            variable.grad = None
        scalar.backward(**options)
        return [variable.grad for variable in everything]

    def assert_all(actual, wanted):
        for one, other in zip(actual, wanted, strict=True):
            close(one.data if isinstance(one, Variable) else one, other, 1e-8)

    results = ours(*variables)
    assert_all(leaves(results), leaves(expected))
    assert_all(gradients(_energy(results, place), retain_graph=True), first)
    recorded = gradients(_energy(results, place), create_graph=True)
    assert_all(recorded, first)
    with devices.activate(device):
        assert_all(gradients(sum((g * g).sum() for g in recorded)), second)
        slope = autograd.grad(lambda x: _energy(ours(x, *map(place, inputs[1:])), place))
        assert_all([slope(variables[0])], first[:1])
        assert_all([autograd.grad(lambda x: np.square(slope(x)).sum())(variables[0])], [of_first_input])
