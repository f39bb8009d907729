"""Other frameworks' tensors and models."""

from functools import partial

import dask.array
import jax
import torch
import transformers

from bench.job import OURS, Job, label, ready
from bench.peers import by_jax
from nnparams import init
from nnparams.interop import dask as our_dask
from nnparams.interop import jax as our_jax
from nnparams.interop import torch as our_torch

NORMAL = init.Normal(std=0.02)
GPT2_RULES = {"*.bias": "zeros", "*ln_*.weight": "ones", "*": NORMAL}
LLAMA_RULES = {"*norm.weight": "ones", "*": NORMAL}


def gpt2():
    return transformers.GPT2LMHeadModel(transformers.GPT2Config())


def llama():
    sizes = {
        "hidden_size": 2048,
        "intermediate_size": 5632,
        "num_hidden_layers": 22,
        "num_key_value_heads": 4,
    }
    return transformers.AutoModelForCausalLM.from_config(
        transformers.LlamaConfig(**sizes), dtype=torch.bfloat16
    )


def on_meta(build):
    with torch.device("meta"):
        return build()


def allocated(build):
    return on_meta(build).to_empty(device="cpu")


def one_pass(model):
    for name, parameter in model.named_parameters():
        if parameter.ndim > 1:
            torch.nn.init.normal_(parameter, std=0.02)
        else:
            torch.nn.init.constant_(parameter, name.endswith("weight"))


def tied_gpt2():
    model = allocated(gpt2)
    model.lm_head.weight = model.transformer.wte.weight
    return model


def filling(fill, shape, dtype):
    return lambda: partial(fill, torch.ones(shape, dtype=getattr(torch, dtype)))


def jobs():
    for shape, dtype in ((4, 3), "float32"), ((1000, 784), "float32"), ((5000, 4001), "bfloat16"):
        ours = filling(lambda tensor: our_torch.fill_(tensor, NORMAL), shape, dtype)
        theirs = filling(partial(torch.nn.init.normal_, std=0.02), shape, dtype)
        yield Job(f"torch.fill_ {dtype} {label(shape)}", {OURS: ours, "PyTorch": theirs})

    for name, model, rules in (
        ("GPT-2 124M", tied_gpt2, GPT2_RULES),
        ("Llama 1.1B in bfloat16", partial(allocated, llama), LLAMA_RULES),
    ):
        contestants = {
            OURS: lambda model=model, rules=rules: partial(our_torch.initialize, model(), rules, rng=0),
            "PyTorch": lambda model=model: partial(one_pass, model()),
        }
        yield Job(f"torch.initialize, {name}", contestants)
    from_meta = ready(lambda: our_torch.initialize(on_meta(gpt2), GPT2_RULES, rng=0, device="cpu"))
    yield Job("building GPT-2 124M, ours from meta", {OURS: from_meta, "PyTorch": ready(gpt2)})

    for shape in (4, 3), (1000, 784), (5000, 4001):
        theirs = by_jax(jax.nn.initializers.normal(0.02), shape)
        ours = ready(lambda shape: our_jax.array(NORMAL, shape).block_until_ready(), shape)
        yield Job(f"jax.array {label(shape)}", {OURS: ours, "JAX": theirs})
        yield Job(
            f"jax.initializer {label(shape)}",
            {OURS: by_jax(our_jax.initializer(NORMAL), shape), "JAX": theirs},
        )

    for shape, chunks in ((1000, 784), 500), ((10_000, 8001), 2000):
        ours = ready(
            lambda *where: our_dask.array(NORMAL, where[0], chunks=where[1]).max().compute(), shape, chunks
        )
        generator = dask.array.random.default_rng(0)
        draw = partial(generator.standard_normal, shape, chunks=chunks, dtype="float32")
        theirs = ready(lambda draw: draw().max().compute(), draw)
        yield Job(f"dask.array(...).max() {label(shape)}", {OURS: ours, "Dask": theirs})
