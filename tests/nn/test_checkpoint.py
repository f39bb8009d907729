import errno
import json
import os
import random
import signal

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import nnparams
from nnparams import load, nn, optim, save, tensorfiles
from nnparams.random import global_generator
from tests.nn.cases import assert_same_state, close, sample
from tests.support import ROOT, needs_resource, run_python, start_python, traced_memory

FIXTURES = ROOT / "tests" / "fixtures"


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
        for group in optimizer.param_groups:
            group["lr"] *= 0.95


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


def grouped(params):
    return optim.AdamW(
        [
            {"params": [p for p in params if p.ndim > 1], "lr": 0.01, "name": "matrices"},
            {"params": [p for p in params if p.ndim < 2], "weight_decay": 0, "betas": (0.5, 0.6)},
        ]
    )


@pytest.mark.parametrize(("dtype", "width"), [("float32", 3), ("bfloat16", 3), ("float64", 2100)])
@pytest.mark.parametrize(
    "make_optimizer", [optim.AdamW, optim.RMSProp, grouped, lambda params: optim.SGD(params, 0.01, 0.9)]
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
        (edit(lambda _, record: record.update(version=3)), "version 3"),
        (edit(lambda _, record: record.pop("optimizer")), "no optimizer"),
        (edit(lambda _, record: record["optimizer"].update(kind="SGD")), "SGD, not of Adam"),
        (edit(lambda _, record: record["optimizer"]["steps"].pop("0.bias")), "trains 0.bias"),
        (edit(lambda _, record: record["optimizer"]["settings"].pop("eps")), "damaged"),
        (edit(lambda _, record: record["optimizer"]["groups"][0].update(lr=-1)), "lr=-1"),
        (edit(lambda _, record: record["optimizer"]["groups"][0]["params"].pop()), "4.bias in group 0"),
        (edit(lambda _, record: record["optimizer"]["groups"].append({})), "2 group"),
        (edit(lambda tensors, _: tensors.update({"optimizer/x/velocity": np.ones(9)})), "unexpected"),
        (edit(lambda tensors, _: tensors.update({"4.bias": np.full(2, 1e300)})), "too large"),
        (edit(lambda _, record: record.update(x=json.loads("[" * 200 + "]" * 200))), "nested"),
        (lambda path: safetensors.numpy.save_file({}, path, {"nnparams": "[" * 10**5}), "nested"),
        (edit(lambda _, record: record["generators"].pop("3.generator")), "generator at '3.generator'"),
        (edit(lambda _, record: record["generators"].update(gone={})), "generator at 'gone'"),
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


@needs_resource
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
        "state": {
            name: {"steps": state.steps, **{moment: array.tolist() for moment, array in state.arrays.items()}}
            for name, parameter in model.named_parameters()
            if (state := optimizer.state[parameter])
        },
        "generators": [global_generator.state, model[3].generator.state],
    }


@pytest.mark.parametrize(("version", "make_optimizer"), [(1, optim.AdamW), (2, grouped)])
def test_a_file_of_each_format_opens_whole(version, make_optimizer):
    model = network("bfloat16")
    optimizer = make_optimizer(model.parameters())
    load(FIXTURES / f"checkpoint_v{version}.safetensors", model, optimizer)
    expected = json.loads((FIXTURES / f"checkpoint_v{version}.json").read_text())
    settings = json.loads(json.dumps([group.settings() for group in optimizer.param_groups]))
    assert settings == ([expected.pop("settings")] if version == 1 else expected.pop("groups"))
    assert contents(model, optimizer) == expected


def test_a_file_with_no_groups_does_not_flatten_an_optimizers():
    model = network("bfloat16")
    with pytest.raises(ValueError, match=r"1 group.*yours has 2"):
        load(FIXTURES / "checkpoint_v1.safetensors", model, grouped(model.parameters()))


def test_momentum_that_is_switched_on_between_steps_is_saved_as_zero(path):
    model = nn.Linear(2, 2)
    optimizer = optim.SGD(model.parameters())
    model(np.ones((1, 2))).sum().backward()
    optimizer.step()
    optimizer.momentum = 0.9
    save(path, model, optimizer)
    load(path, model, optimizer)
    assert optimizer.state[model.weight].arrays["velocity"].tolist() == [[0, 0], [0, 0]]


def test_settings_assigned_just_before_a_save_resume(path):
    def change(optimizer):
        if isinstance(optimizer, optim.Adam):
            optimizer.betas = (0.5, 0.5)
        else:
            optimizer.momentum = 0.9 - optimizer.momentum

    for make in optim.Adam, lambda params: optim.SGD(params, 0.1, 0.9):
        models = [nn.Linear(2, 2), nn.Linear(2, 2)]
        optimizers = [make(model.parameters()) for model in models]
        train(models[0], optimizers[0], 2)
        change(optimizers[0])
        save(path, models[0], optimizers[0])
        load(path, models[1], optimizers[1])
        for model, optimizer in zip(models, optimizers, strict=True):
            change(optimizer)
            train(model, optimizer, 2)
        assert_same_state(models[0].state_dict(), models[1].state_dict())


class Noisy(nn.Module):
    def __init__(self, generator):
        self.layer, self.generator = nn.Linear(2, 2), generator

    def forward(self, x):
        return self.layer(x) * self.generator.random()


@pytest.mark.parametrize(
    "make",
    [
        np.random.default_rng,
        np.random.RandomState,
        random.Random,
        lambda: np.random.Generator(np.random.Philox()),
    ],
)
def test_a_layers_own_generator_resumes(path, make):
    assert_resumes(path, lambda: Noisy(make()), optim.Adam)
    other = Noisy(np.random.Generator(np.random.SFC64()))
    with pytest.raises(ValueError, match="generator 'generator'"):
        load(path, other, optim.Adam(other.parameters()))


def test_a_generator_that_the_file_lacks_can_be_skipped(path):
    model = Noisy(None)
    save(path, model, optim.Adam(model.parameters()))
    model.generator = nnparams.Generator()
    assert load(path, model, optim.Adam(model.parameters()), strict=False) == (["generator"], [])


@needs_resource
def test_a_write_that_fails_raises_the_systems_error(path):
    save(path, nn.Linear(1, 1))
    before = path.read_bytes()
    code = f"""
        import resource
        from nnparams import nn, save
        model = nn.Linear(500, 500, weight_init=0, bias_init=0)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        try:
            save({str(path)!r}, model)
        except OSError as error:
            print(error.errno)
    """
    assert run_python(code) == str(errno.EFBIG)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("call", [save, load])
def test_a_pipe_is_neither_replaced_nor_waited_for(path, call):
    os.mkfifo(path)
    with pytest.raises(OSError, match="pipe"):
        call(path, nn.Linear(1, 1))
    assert path.is_fifo()


def test_fp8_is_skipped_if_unwanted_and_named_if_wanted(path):
    layer, fp8 = nn.Linear(1, 1, bias=False), torch.ones(1, 1).to(torch.float8_e4m3fn)
    safetensors.torch.save_file({"weight": torch.full((1, 1), 3.0), "extra": fp8}, path)
    assert load(path, layer, strict=False) == ([], ["extra"]) and layer.weight.item() == 3
    safetensors.torch.save_file({"weight": fp8}, path)
    with pytest.raises(ValueError, match="weight has dtype F8_E4M3"):
        load(path, layer)


@pytest.fixture
def index(tmp_path):
    """`tied(nn)` with every value 2, as Hugging Face's library shards it."""
    from huggingface_hub import save_torch_state_dict

    state = {name: torch.full_like(tensor, 2) for name, tensor in tied(torch.nn).state_dict().items()}
    save_torch_state_dict(state, tmp_path, max_shard_size=70)
    return tmp_path / "model.safetensors.index.json"


def test_an_index_loads_its_shards_even_through_a_link(index):
    blob = index.parent / "blobs" / "0a1b"
    blob.parent.mkdir()
    index.rename(blob)
    index.symlink_to(blob)
    model = tied(nn)
    load(index, model)
    assert all((array == 2).all() for array in model.state_dict().values())


@pytest.mark.parametrize(
    ("shard", "error", "message"),
    [
        ("absent.safetensors", FileNotFoundError, "absent"),
        ("../outside.safetensors", ValueError, "beside it"),
        ("empty.safetensors", ValueError, "lacks it"),
    ],
)
def test_a_bad_index_changes_nothing(index, shard, error, message):
    safetensors.numpy.save_file({}, index.with_name("empty.safetensors"))
    index.write_text(
        json.dumps({"weight_map": json.loads(index.read_text())["weight_map"] | {"2.bias": shard}})
    )
    model = tied(nn)
    before = model.state_dict()
    with pytest.raises(error, match=message):
        load(index, model)
    assert_same_state(model.state_dict(), before)


def test_the_index_that_we_write_is_hugging_faces(index):
    theirs, shards = json.loads(index.read_text()), {}
    with tensorfiles.reading(index) as tensors:
        for name, shard in theirs["weight_map"].items():
            shards.setdefault(shard, {})[name] = tensors.spec(name)
    with tensorfiles.replacing(index) as file:
        tensorfiles.write_index(file, shards)
    assert json.loads(index.read_text()) == theirs


def test_a_file_that_does_not_fit_is_not_read(path, monkeypatch):
    model, other = network("float64"), network(width=4)
    optimizer = optim.Adam(model.parameters())
    train(model, optimizer, 1)
    save(path, model, optimizer)
    monkeypatch.setattr(tensorfiles.StoredTensors, "__getitem__", lambda *_: pytest.fail("a tensor was read"))
    for given in None, optim.Adam(other.parameters()):
        with pytest.raises(ValueError, match="has shape"):
            load(path, other, given)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_load_takes_one_tensors_memory(path, dtype):
    def build(dtype):
        model = nn.Sequential(nn.Linear(1024, 1024, dtype=dtype) for _ in range(4))
        model[1].weight = model[0].weight
        return model

    save(path, build("float32"))
    model = build(dtype)
    with traced_memory() as memory:
        load(path, model)
    assert 1 <= memory.peak / (4 << 20) < 1.3


def test_a_run_with_repeated_tokens_resumes_on_a_gpu(path, cuda):
    def build():
        return nn.Sequential(lambda x: x > 0, nn.Embedding(2, 1, device=cuda), nn.Flatten())

    assert_resumes(path, build, optim.Adam)
