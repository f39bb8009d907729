import json
import shutil
import subprocess
import sys

import pytest
import safetensors.torch
import torch
from torch import nn

from nnparams import init
from nnparams.interop.torch import checkpoints, deferred, initialize, write_checkpoint
from nnparams.interop.transformers import checkpoint
from tests.interop import configs
from tests.interop.builders import BUILDERS
from tests.interop.helpers import assert_same_state
from tests.support import ROOT, run_python


def assert_loads_as_initialized(kind, folder, model):
    loaded, report = kind.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    initialize(model, rng=7, device="cpu")
    assert loaded.dtype == model.dtype
    assert_same_state(loaded.state_dict(), model.state_dict())


def small():
    return deferred(nn.Sequential, deferred(nn.Linear, 4, 4), deferred(nn.BatchNorm1d, 4))


@pytest.mark.parametrize(("size", "dtype"), [("5GB", torch.float32), ("40 kb", torch.bfloat16)])
@pytest.mark.parametrize("name", configs.MODELS)
def test_from_pretrained_loads_what_initialize_gives(name, size, dtype, tmp_path):
    kind, config = configs.MODELS[name]
    model = deferred(kind, config)
    write_checkpoint(model, tmp_path, rng=7, dtype=dtype, max_shard_size=size)
    assert all(tensor.is_meta for tensor in model.state_dict().values())
    names = sorted(path.name for path in tmp_path.iterdir())
    count = len(names) - 1
    shards = [f"model-{number:05}-of-{count:05}.safetensors" for number in range(1, count + 1)]
    assert names == (["model.safetensors"] if size == "5GB" else [*shards, "model.safetensors.index.json"])
    config.save_pretrained(tmp_path)
    assert_loads_as_initialized(kind, tmp_path, model.to(dtype))


@pytest.mark.parametrize(
    "name", ["slices", "arithmetic_on_a_draw", "sinusoids", "torch_init", "parametrized"]
)
def test_pieces_make_up_each_tensor(name, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_MOST_AT_ONCE", 7001)
    model, rules = (
        deferred(BUILDERS[name]),
        lambda name, *_: "orthogonal" if name == "packed.weight" else None,
    )
    write_checkpoint(model, tmp_path / "new" / "folder", rules, rng=7)
    initialize(model, rules, rng=7, device="cpu")
    torch.testing.assert_close(
        safetensors.torch.load_file(tmp_path / "new/folder/model.safetensors"),
        dict(model.state_dict()),
        rtol=0,
        atol=0,
    )


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"max_shard_size": "5 GBs"}, ValueError, "max_shard_size='5 GBs'"),
        ({"max_shard_size": 0}, ValueError, "max_shard_size=0"),
        ({"dtype": torch.int8}, TypeError, "dtype='int8'"),
        ({"rules": {"0.weight": init.Normal(std=1e5)}, "dtype": "float16"}, ValueError, "float16"),
        ({"rules": {"0.wieght": 0}}, ValueError, "no parameter is won"),
        ({"rules": {"1.bias": lambda array: None}}, ValueError, "unwritten"),
    ],
)
def test_an_error_leaves_nothing(options, error, message, tmp_path):
    with pytest.raises(error, match=message):
        write_checkpoint(small(), tmp_path, rng=7, **options)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["model.safetensors", "model.safetensors.index.json", "pytorch_model.bin"])
def test_a_folder_with_a_checkpoint_is_refused(name, tmp_path):
    (tmp_path / name).write_text("trained")
    with pytest.raises(FileExistsError, match=name):
        write_checkpoint(small(), tmp_path, rng=7)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["trained"]


def test_the_free_space_is_checked_first(tmp_path):
    rows = shutil.disk_usage(tmp_path).total // 10**6
    with pytest.raises(OSError, match="GB free"):
        write_checkpoint(deferred(nn.Linear, 10**6, rows), tmp_path / "new", rng=7)
    assert not any(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_memory_does_not_grow_with_a_tensor_and_a_kill_leaves_no_checkpoint(tmp_path):
    code = f"""
        import os, torch
        from nnparams.interop.torch import deferred, write_checkpoint
        from tests.interop.helpers import peak_memory

        def die(array):
            print(growth(), flush=True)
            os._exit(0)

        model = deferred(lambda: torch.nn.Sequential(torch.nn.Embedding(50_000, 2000, 0), torch.nn.PReLU()))
        growth = peak_memory()
        write_checkpoint(model, {str(tmp_path)!r}, {{(torch.nn.PReLU, "*"): die}}, rng=7, max_shard_size=1)
    """
    assert int(run_python(code)) < 150e6
    (scratch,) = tmp_path.iterdir()
    assert not list(tmp_path.rglob("*.safetensors*")) and (scratch / "0").stat().st_size > 400e6
    shutil.rmtree(scratch)


def saved_config(folder, **changes):
    settings = configs.MODELS["llama"][1].to_diff_dict() | {"architectures": ["LlamaForCausalLM"]} | changes
    (folder / "config.json").write_text(json.dumps(settings))
    return folder / "config.json"


def test_the_command_writes_a_model_and_shows_progress(tmp_path):
    (tmp_path / "trap.py").write_text("raise SystemExit('ran the code')")
    saved_config(tmp_path, auto_map={"AutoConfig": "trap.Config"}, attn_implementation="nobody/kernel")
    command = (
        sys.executable,
        "-m",
        "nnparams",
        "checkpoint",
        tmp_path,
        tmp_path / "out",
        "--seed=7",
        "--dtype=BFloat16",
    )
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert "LlamaForCausalLM" in done.stdout and "100%" in done.stderr
    assert json.loads((tmp_path / "out/config.json").read_text())["dtype"] == "bfloat16"
    saved_config(tmp_path / "out", dtype="bfloat16")
    kind, config = configs.MODELS["llama"]
    assert_loads_as_initialized(kind, tmp_path / "out", deferred(kind, config).bfloat16())


@pytest.mark.parametrize(("name", "expected"), [("gpt2", "GPT2LMHeadModel"), ("bert", "BertModel")])
def test_a_bare_config_gets_its_usual_architecture_and_is_copied(name, expected, tmp_path):
    configs.MODELS[name][1].save_pretrained(tmp_path)
    assert checkpoint(tmp_path / "config.json", tmp_path / "out", 7, None, "5GB") == expected
    assert (tmp_path / "out/config.json").read_bytes() == (tmp_path / "config.json").read_bytes()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"architectures": ["LamaForCausalLM"]}, "architecture 'LamaForCausalLM'"),
        ({"architectures": ["Trainer"]}, "architecture 'Trainer'"),
        ({"architectures": ["BertModel"]}, "model_type 'llama'"),
        ({"architectures": None, "model_type": "mine"}, "architecture 'mine'"),
        ({"hidden_size": "wide"}, "does not describe a LlamaForCausalLM.*(?s:.)*hidden_size"),
        ({"dtype": "int8"}, "dtype='int8'"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ("[]", "no model_type"),
        ("{", "not JSON"),
        ("[" * 10**5, "nested"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_config_is_named(content, message, tmp_path):
    if isinstance(content, dict):
        saved_config(tmp_path, **content)
    else:
        (tmp_path / "config.json").write_text(content)
    with pytest.raises((TypeError, ValueError), match=message):
        checkpoint(tmp_path, tmp_path / "out", 7, None, "5GB")
    assert not (tmp_path / "out").exists()


def test_what_a_norm_derives_follows_the_weight_in_the_files_dtype(tmp_path):
    def build():
        return nn.Sequential(
            nn.utils.parametrizations.weight_norm(nn.Linear(5, 70)), nn.utils.spectral_norm(nn.Linear(5, 70))
        )

    model, rules = deferred(build).bfloat16(), {"?.weight": "he_normal"}
    initialize(model, rules, rng=7, device="cpu")
    write_checkpoint(deferred(build), tmp_path, rules, rng=7, dtype="bfloat16", progress=False)
    assert_same_state(safetensors.torch.load_file(tmp_path / "model.safetensors"), model.state_dict())


def test_a_name_on_the_hub_is_not_a_config(tmp_path):
    with pytest.raises(FileNotFoundError, match="nothing is downloaded"):
        checkpoint(tmp_path / "owner" / "model", tmp_path / "out", 7, None, "5GB")


def test_a_class_is_not_a_model(tmp_path):
    with pytest.raises(TypeError, match="class Linear; build it first"):
        write_checkpoint(nn.Linear, tmp_path, rng=7)
