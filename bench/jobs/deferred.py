"""Models from `transformers`, each with its own initialization."""

import itertools
import tempfile
from functools import partial

import torch
import torch.distributed as dist
import transformers
from torch.distributed.fsdp import fully_shard
from torch.testing._internal.distributed.fake_pg import FakeStore

from bench.job import OURS, Job, ready
from bench.jobs.adapters import allocated, gpt2, llama, on_meta
from nnparams import init
from nnparams.interop.torch import deferred, fill_, initialize, plan, write_checkpoint

RANKS = 64


def bert():
    return transformers.BertModel(transformers.BertConfig())


def resnet():
    return transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))


def large_llama():
    config = transformers.LlamaConfig(
        vocab_size=128_256,
        hidden_size=8192,
        intermediate_size=28_672,
        num_hidden_layers=80,
        num_attention_heads=64,
        num_key_value_heads=8,
    )
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def deepseek():
    return transformers.DeepseekV3ForCausalLM(transformers.DeepseekV3Config())


def by_record(build):
    initialize(deferred(build), rng=0, device="cpu")


def by_init_weights(build):
    allocated(build).init_weights()


def sharded_llama():
    if not dist.is_initialized():  # the other ranks need not exist, since none computes for another
        dist.init_process_group("fake", store=FakeStore(), rank=RANKS // 2, world_size=RANKS)
    model, mesh = deferred(large_llama), dist.init_device_mesh("cpu", (RANKS,))
    for layer in *model.model.layers, model:
        fully_shard(layer, mesh=mesh)
    initialize(model, rng=0, device="cpu")
    return model


def one_tensor_of_a_ranks_size():
    size = on_meta(large_llama).num_parameters() // RANKS
    return partial(fill_, torch.ones(size, dtype=torch.bfloat16), init.Normal(std=0.02), rng=0)


def in_a_folder(write):
    with tempfile.TemporaryDirectory() as folder:
        write(folder)


PLANS = {
    f"deferred and a printed plan, {name}": {
        OURS: ready(lambda build: str(plan(deferred(build))), build),
        "a bare meta build": ready(on_meta, build),
    }
    for name, build in (("Llama 70B", large_llama), ("DeepSeek-V3 671B", deepseek))
}
CHECKPOINTS = {
    "write_checkpoint, Llama 1.1B in bfloat16": {
        OURS: ready(
            in_a_folder, lambda folder: write_checkpoint(deferred(llama), folder, rng=0, progress=False)
        ),
        "save_pretrained": ready(in_a_folder, lambda folder: llama().save_pretrained(folder)),
    }
}
HEAVY = {
    **PLANS,
    **CHECKPOINTS,
    f"deferred, fully_shard and initialize, Llama 70B on one rank of {RANKS}": {
        OURS: ready(sharded_llama),
        "one tensor of that size": ready(one_tensor_of_a_ranks_size),
    },
}
"""The jobs whose memory is measured."""


def jobs():
    models = {"GPT-2 124M": gpt2, "Llama 1.1B in bfloat16": llama, "BERT 110M": bert, "ResNet-50": resnet}
    for name, build in models.items():
        peers = {"meta, init_weights": ready(by_init_weights, build), "ordinary build": ready(build)}
        yield Job(f"deferred and initialize, {name}", {OURS: ready(by_record, build), **peers})

    yield from itertools.starmap(Job, (PLANS | CHECKPOINTS).items())

    contestants = {
        OURS: lambda: partial(initialize, sharded_llama(), rng=0),
        "one fill of that size": one_tensor_of_a_ranks_size,
    }
    yield Job(f"initialize in place, Llama 70B on one rank of {RANKS}", contestants)
