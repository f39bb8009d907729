"""Each architecture of `transformers`, shrunk, against its ordinary build.

python -m tests.interop.zoo [MODEL_TYPE ...]
"""

import collections
import contextlib
import sys
import warnings

import huggingface_hub.constants
import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

from nnparams.interop.torch import deferred, initialize
from tests.interop.helpers import unlike_native

MOST_PARAMETERS = 40e6
SHALLOW = {2: "num_hidden_layers n_layer num_layers encoder_layers decoder_layers"}
NARROW = {
    4: "num_attention_heads num_key_value_heads n_head num_heads "
    "encoder_attention_heads decoder_attention_heads",
    8: "num_experts num_local_experts n_routed_experts",
    16: "head_dim",
    32: "moe_intermediate_size shared_expert_intermediate_size",
    64: "hidden_size d_model n_embd embed_dim",
    128: "intermediate_size ffn_dim d_ff encoder_ffn_dim decoder_ffn_dim",
}


def shrunk(config, limits):
    for most, names in limits.items():
        for name in names.split():
            with contextlib.suppress(Exception):  # some are computed, or are checked against others
                if type(getattr(config, name, None)) is int and getattr(config, name) > most:
                    setattr(config, name, most)
    for part in list(vars(config).values()):
        if isinstance(part, transformers.PretrainedConfig):
            shrunk(part, limits)
    return config


def small_builder(kind):
    """The smallest of three versions that the library can build, or `None`."""
    for limits in SHALLOW | NARROW, SHALLOW, {}:

        def build(limits=limits):
            return transformers.AutoModel.from_config(shrunk(transformers.AutoConfig.for_model(kind), limits))

        with contextlib.suppress(Exception), torch.device("meta"):
            if build().num_parameters() < MOST_PARAMETERS:
                return build
    return None


def verdict(kind):
    try:
        build = small_builder(kind)
        natives = build(), build()
    except Exception:
        return "no small build", ""
    try:
        model = deferred(build)
        initialize(model, rng=0, device="cpu")
    except Exception as error:
        return "raises", repr(error)
    return ("differs", faults) if (faults := unlike_native(model, *natives)) else ("matches", "")


if __name__ == "__main__":
    huggingface_hub.constants.HF_HUB_OFFLINE = True
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    warnings.simplefilter("ignore")
    counts = collections.Counter()
    for kind in sys.argv[1:] or MODEL_MAPPING_NAMES:
        outcome, detail = verdict(kind)
        counts[outcome] += 1
        if detail:
            print(f"{kind} {outcome}: {detail!s:.400}", flush=True)
    print(", ".join(f"{outcome}: {count}" for outcome, count in counts.items()))
    sys.exit(bool(counts["differs"]))
