import math
import sys

import pytest
import torch
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

from nnparams import init
from nnparams.interop.torch import deferred, initialize, plan
from tests.interop import zoo
from tests.interop.configs import MODELS
from tests.interop.helpers import assert_same_state
from tests.support import run_python

RULES = {
    "gpt2": {
        "*.bias": "zeros",
        "*.ln_*.weight": "ones",
        "*.c_proj.weight": init.Normal(std=0.02 / math.sqrt(2 * 3)),
        "*.weight": init.Normal(std=0.02),
    },
    "llama": {"*norm.weight": "ones", "*.weight": init.Normal(std=0.02)},
}
VARIED = """
    bart bert clip convnext deberta-v2 deepseek_v3 dinov2 fnet gemma3_text gpt_oss longformer
    m2m_100 mamba mamba2 marian opt qwen3_next recurrent_gemma reformer resnet rwkv swin t5 vit wav2vec2
    whisper xlnet
"""


def on_meta(build, *arguments):
    with torch.device("meta"):
        return build(*arguments)


@pytest.mark.parametrize("kind", VARIED.split())
def test_an_architecture_matches_its_ordinary_build(kind):
    assert zoo.verdict(kind) == ("matches", "")


@pytest.mark.parametrize("kind", ["bart", "opt", "whisper", "resnet"])
def test_with_no_record_an_architecture_is_not_guessed_at(kind):
    with pytest.raises(ValueError, match="has its own way to initialize them; build the model with deferred"):
        plan(on_meta(zoo.small_builder(kind)))


@pytest.mark.parametrize("name", RULES)
def test_the_record_equals_its_rules_and_the_model_learns(name):
    kind, config = MODELS[name]
    model, ruled = deferred(kind, config), on_meta(kind, config)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    initialize(model, rng=0, device="cpu")
    rotary = {"*inv_freq": LlamaRotaryEmbedding(config).inv_freq} if name == "llama" else None
    initialize(ruled, RULES[name], rng=0, device="cpu", buffers=rotary)
    assert_same_state(model.state_dict(), ruled.state_dict())

    torch.manual_seed(0)
    tokens = torch.randint(1, 200, (4, 16))
    for _ in range(30):
        optimizer.zero_grad()
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
    assert loss < math.log(200) / 3


def test_llamas_rotary_buffers_are_named_when_missing():
    with pytest.raises(ValueError, match=r"meta buffers model\.rotary_emb\.inv_freq, .*original_inv_freq"):
        initialize(on_meta(*MODELS["llama"]), RULES["llama"], device="cpu")


def test_gpt2s_conv1d_needs_a_layout():
    with pytest.raises(ValueError, match="a Conv1D does not say"):
        initialize(on_meta(*MODELS["gpt2"]), {"*.c_fc.weight": "he_normal"} | RULES["gpt2"], device="cpu")


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_a_70b_llama_is_recorded_in_little_memory_and_a_rank_holds_only_its_part():
    code = """
        import torch, torch.distributed as dist
        from torch.distributed.fsdp import fully_shard
        from torch.testing._internal.distributed.fake_pg import FakeStore
        from nnparams.interop.torch import deferred, initialize, plan
        from tests.interop.configs import LLAMA_70B, MODELS
        from tests.interop.helpers import peak_memory

        dist.init_process_group("fake", store=FakeStore(), rank=63, world_size=256)
        mesh = dist.init_device_mesh("cpu", (256,))
        kind, config = MODELS["llama"]
        initialize(fully_shard(deferred(kind, config), mesh=mesh), rng=0, device="cpu")  # loads the code

        growth = peak_memory()
        model = deferred(kind, LLAMA_70B).bfloat16()
        print(len(str(plan(model)).splitlines()), growth())
        for layer in *model.model.layers, model:
            fully_shard(layer, mesh=mesh)
        growth = peak_memory()
        initialize(model, rng=0, device="cpu")
        print(growth() / sum(parameter.to_local().nbytes for parameter in model.parameters()))
    """
    lines, recording, share = map(float, run_python(code).split())
    assert lines < 20 and recording < 100e6 and 0.95 < share < 1.02
