import math
import sys

import pytest
import torch
from transformers import GPT2Config, GPT2LMHeadModel, LlamaConfig, LlamaForCausalLM
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

from nnparams import init
from nnparams.interop.torch import initialize
from tests.support import run_python

GPT2 = GPT2Config(
    vocab_size=200, n_positions=32, n_embd=64, n_layer=3, n_head=2, bos_token_id=1, eos_token_id=2
)
GPT2_RULES = {
    "*.bias": "zeros",
    "*.ln_*.weight": "ones",
    "*.c_proj.weight": init.Normal(std=0.02 / math.sqrt(2 * GPT2.n_layer)),
    "*.weight": init.Normal(std=0.02),
}
LLAMA = LlamaConfig(
    vocab_size=200,
    hidden_size=64,
    intermediate_size=96,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    pad_token_id=0,
)
LLAMA_RULES = {"*norm.weight": "ones", "*.weight": init.Normal(std=0.02)}
ROTARY = {"*inv_freq": LlamaRotaryEmbedding(LLAMA).inv_freq}


def on_meta(kind, config):
    with torch.device("meta"):
        return kind(config)


@pytest.mark.parametrize(
    ("kind", "config", "rules", "buffers"),
    [(GPT2LMHeadModel, GPT2, GPT2_RULES, None), (LlamaForCausalLM, LLAMA, LLAMA_RULES, ROTARY)],
    ids=["gpt2", "llama"],
)
def test_a_meta_model_matches_hugging_faces_own_and_learns(kind, config, rules, buffers):
    torch.manual_seed(0)
    theirs, model = kind(config), on_meta(kind, config)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    initialize(model, rules, rng=0, device="cpu", buffers=buffers)

    # A tie that had come apart would add a parameter.
    for (name, ours), expected in zip(model.named_parameters(), theirs.parameters(), strict=True):
        error = 5 * expected.std() / math.sqrt(ours.numel())
        assert abs(ours.mean() - expected.mean()) <= math.sqrt(2) * error, name
        assert abs(ours.std() - expected.std()) <= error, name
        assert torch.equal(ours == 0, expected == 0), name
    assert all(map(torch.equal, model.buffers(), theirs.buffers()))

    tokens = torch.randint(1, 200, (4, 16))
    for _ in range(30):
        optimizer.zero_grad()
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
    assert loss < math.log(200) / 3


def test_llamas_rotary_buffers_are_named_when_missing():
    with pytest.raises(ValueError, match=r"meta buffers model\.rotary_emb\.inv_freq, .*original_inv_freq"):
        initialize(on_meta(LlamaForCausalLM, LLAMA), LLAMA_RULES, device="cpu")


def test_gpt2s_conv1d_needs_a_layout():
    with pytest.raises(ValueError, match="a Conv1D does not say"):
        initialize(on_meta(GPT2LMHeadModel, GPT2), {"*.c_fc.weight": "he_normal"} | GPT2_RULES, device="cpu")


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_materialising_gpt2_takes_under_one_percent_more_than_its_weights():
    code = """
        import pathlib, re, torch, transformers
        from nnparams.interop.torch import initialize

        def memory(field):
            status = pathlib.Path("/proc/self/status").read_text()
            return 1024 * int(re.search(field + r":\\s+(\\d+)", status)[1])

        rules = {"*.bias": "zeros", "*.ln_*.weight": "ones", "*": "normal"}
        with torch.device("meta"):
            small, model = (
                transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
                for sizes in ({"n_layer": 1, "n_embd": 24}, {})
            )
        initialize(small, rules, rng=0, device="cpu")  # loads the kernel and starts the threads
        pathlib.Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = memory("VmRSS")
        initialize(model, rules, rng=0, device="cpu")
        print((memory("VmHWM") - before) / sum(parameter.nbytes for parameter in model.parameters()))
    """
    assert 0.95 < float(run_python(code)) < 1.01
