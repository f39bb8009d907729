import json
import signal

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import nnparams
from nnparams import load, nn, optim, save
from nnparams.random import global_generator
from tests.nn.cases import assert_same_state, close, sample
from tests.support import ROOT, run_python, start_python

FIXTURE = ROOT / "tests" / "fixtures" / "checkpoint_v1"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def network(dtype="float32", width=3):
    return nn.Sequential(
        nn.Linear(2, width, dtype=dtype),
        nn.BatchNorm(width, dtype=dtype),
        nn.Dropout(0.3),
        nn.Dropout(0.3, rng=np.random.default_rng()),
        nn.Linear(width, 2, dtype=dtype),
    )


def train(model, optimizer, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        nn.cross_entropy(model(sample(6, 2)), np.arange(6) % 2).backward()
        optimizer.step()
        optimizer.lr *= 0.95


def assert_resumes(path, make_model, make_optimizer):
    model = make_model()
    optimizer = make_optimizer(model.parameters())
    train(model, optimizer, 10)
    save(path, model, optimizer)
    train(model, optimizer, 10)
    resumed = make_model()
    optimizer = make_optimizer(resumed.parameters())
    load(path, resumed, optimizer)
    train(resumed, optimizer, 10)
    assert_same_state(resumed.state_dict(), model.state_dict())


@pytest.mark.parametrize(("dtype", "width"), [("float32", 3), ("bfloat16", 3), ("float64", 2100)])
@pytest.mark.parametrize(
    "make_optimizer", [optim.AdamW, optim.RMSProp, lambda params: optim.SGD(params, 0.01, 0.9)]
)
def test_a_resumed_run_equals_an_unbroken_one(path, dtype, width, make_optimizer):
    assert_resumes(path, lambda: network(dtype, width), make_optimizer)


def test_a_run_resumes_on_a_gpu(path, cuda):
    with nnparams.default_device(cuda):
        assert_resumes(path, lambda: network("float16"), optim.Adam)


def test_loading_weights_alone_leaves_the_generator(path):
    model, other = network(), network()
    optimizer = optim.Adam(model.parameters())
    train(model, optimizer, 1)
    save(str(path), model, optimizer)
    nnparams.seed(9)
    position = global_generator.state
    load(path, other)
    assert global_generator.state == position
    assert_same_state(other.state_dict(), model.state_dict())


def tied(nn, **options):
    model = nn.Sequential(
        nn.Embedding(5, 3, **options), nn.LayerNorm(3, **options), nn.Linear(3, 5, **options)
    )
    model[2].weight = model[0].weight
    return model


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_tied_weights_go_to_pytorch_and_back(path, dtype):
    ours, theirs = tied(nn, dtype=dtype), tied(torch.nn, dtype=getattr(torch, dtype))
    save(path, ours)
    theirs.load_state_dict(safetensors.torch.load_file(path))
    close(ours[2].weight.data, theirs[2].weight.float(), 0)
    safetensors.torch.save_model(theirs, path)
    other = tied(nn, dtype=dtype)
    load(path, other)
    assert_same_state(other.state_dict(), ours.state_dict())


def test_a_pytorch_state_dict_loads_as_it_is():
    ours, theirs = nn.Linear(2, 3), torch.nn.Linear(2, 3)
    ours.load_state_dict(theirs.state_dict())
    close(ours.weight.data, theirs.weight, 0)


def test_bfloat16_loads_in_a_process_that_has_not_met_it(path):
    safetensors.torch.save_file({"weight": torch.full((1, 1), 1.5, dtype=torch.bfloat16)}, path)
    code = f"""
        from nnparams import load, nn
        layer = nn.Linear(1, 1, bias=False)
        load({str(path)!r}, layer)
        print(layer.weight.item())
    """
    assert run_python(code) == "1.5"


def test_a_transposed_parameter_is_saved_by_its_logical_order(path):
    layer = nn.Linear(2, 3, bias=False)
    layer.weight = nnparams.parameter(sample(2, 3).T)
    save(path, layer)
    close(safetensors.numpy.load_file(path)["weight"], sample(2, 3).T, 0)


def edit(change):
    def spoil(path):
        with safetensors.safe_open(path, "numpy") as file:
            tensors, record = file.get_tensors(), json.loads(file.metadata()["nnparams"])
        change(tensors, record)
        safetensors.numpy.save_file(tensors, path, {"nnparams": json.dumps(record)})

    return spoil


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-5]), "truncated"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: torch.save({"0.weight": torch.ones(1)}, path), "not a safetensors file"),
        (edit(lambda tensors, _: tensors.pop("4.bias")), "missing: 4.bias"),
        (edit(lambda tensors, _: tensors.update(extra=np.ones(1))), "unexpected: extra"),
        (edit(lambda tensors, _: tensors.update({"4.bias": np.ones(9)})), r"4.bias has shape \(9,\)"),
        (edit(lambda tensors, _: tensors.pop("optimizer/4.bias/square_sum")), "4.bias/square_sum is missing"),
        (edit(lambda tensors, _: tensors.update({"optimizer/4.bias/square_sum": np.ones(9)})), "has shape"),
        (edit(lambda _, record: record.update(version=2)), "version 2"),
        (edit(lambda _, record: record.pop("optimizer")), "no optimizer"),
        (edit(lambda _, record: record["optimizer"].update(kind="SGD")), "SGD, not of Adam"),
        (edit(lambda _, record: record["optimizer"]["steps"].pop("0.bias")), "trains 0.bias"),
        (edit(lambda _, record: record["optimizer"]["settings"].pop("eps")), "damaged"),
        (edit(lambda _, record: record["generators"].update({"": {}})), "generator"),
    ],
)
def test_a_bad_file_is_named_and_changes_nothing(path, spoil, message):
    model = network()
    optimizer = optim.Adam(model.parameters())
    train(model, optimizer, 1)
    save(path, model, optimizer)
    train(model, optimizer, 1)
    spoil(path)
    state, rest = model.state_dict(), (optimizer.settings(), global_generator.state)
    with pytest.raises(ValueError, match=f"{path.name}.*{message}"):
        load(path, model, optimizer)
    assert_same_state(model.state_dict(), state)
    assert (optimizer.settings(), global_generator.state) == rest
    assert {state.steps for state in optimizer.state.values()} == {2}


def test_bad_arguments_write_nothing(path):
    model = network()
    with pytest.raises(TypeError, match="name first"):
        save(model, path)
    with pytest.raises(FileNotFoundError, match="folder"):
        save(path / "inside", model)
    with pytest.raises(ValueError, match="not the model's"):
        save(path, model, optim.SGD(network().parameters()))
    with pytest.raises(FileNotFoundError, match=path.name):
        load(path, model)
    assert not list(path.parent.iterdir())


def test_a_save_killed_midway_leaves_the_old_file(path):
    save(path, nn.Linear(1, 1))
    before = path.read_bytes()
    process = start_python(f"""
        import resource, signal
        from nnparams import nn, save
        model = nn.Linear(500, 500)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        save({str(path)!r}, model)
    """)
    process.communicate(timeout=120)
    assert process.returncode == -signal.SIGXFSZ
    assert path.read_bytes() == before


def test_a_save_follows_links_and_keeps_permissions(path):
    path.touch()
    path.chmod(0o640)
    link = path.with_name("latest")
    link.symlink_to(path)
    save(link, nn.Linear(1, 1))
    assert link.is_symlink() and path.stat().st_size and path.stat().st_mode & 0o777 == 0o640
    assert len(list(path.parent.iterdir())) == 2


def contents(model, optimizer):
    return {
        "tensors": {name: array.tolist() for name, array in model.state_dict().items()},
        "settings": {**optimizer.settings(), "betas": list(optimizer.betas)},
        "state": {
            name: {"steps": state.steps, **{moment: array.tolist() for moment, array in state.arrays.items()}}
            for name, parameter in model.named_parameters()
            if (state := optimizer.state[parameter])
        },
        "generators": [global_generator.state, model[3].generator.state],
    }


def test_a_file_of_format_1_opens_whole():
    model = network("bfloat16")
    optimizer = optim.AdamW(model.parameters())
    load(FIXTURE.with_suffix(".safetensors"), model, optimizer)
    assert contents(model, optimizer) == json.loads(FIXTURE.with_suffix(".json").read_text())


def test_momentum_that_is_switched_on_between_steps_is_saved_as_zero(path):
    model = nn.Linear(2, 2)
    optimizer = optim.SGD(model.parameters())
    model(np.ones((1, 2))).sum().backward()
    optimizer.step()
    optimizer.momentum = 0.9
    save(path, model, optimizer)
    load(path, model, optimizer)
    assert optimizer.state[model.weight].arrays["velocity"].tolist() == [[0, 0], [0, 0]]
