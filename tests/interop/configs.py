"""Small models from `transformers`, as a class and a config."""

import transformers as hf

TOKENS = {"vocab_size": 203, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SIZES = TOKENS | {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
SIDES = {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("layers", 1), ("ffn_dim", 32))
}

MODELS = {
    "llama": (hf.LlamaForCausalLM, hf.LlamaConfig(**SIZES, num_key_value_heads=2, tie_word_embeddings=True)),
    "mixtral": (hf.MixtralForCausalLM, hf.MixtralConfig(**SIZES, num_key_value_heads=2, num_local_experts=5)),
    "mamba": (hf.MambaForCausalLM, hf.MambaConfig(**TOKENS, hidden_size=35, num_hidden_layers=2)),
    "gpt2": (hf.GPT2LMHeadModel, hf.GPT2Config(**TOKENS, n_positions=32, n_embd=64, n_layer=3, n_head=2)),
    "bert": (hf.BertForMaskedLM, hf.BertConfig(**SIZES)),
    "bart": (
        hf.BartForConditionalGeneration,
        hf.BartConfig(**TOKENS, **SIDES, d_model=32, max_position_embeddings=8),
    ),
}
LLAMA_70B = hf.LlamaConfig(
    vocab_size=128_256,
    hidden_size=8192,
    intermediate_size=28_672,
    num_hidden_layers=80,
    num_attention_heads=64,
    num_key_value_heads=8,
)
