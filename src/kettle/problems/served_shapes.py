"""The workloads of the library's `production` variants.

They stand apart from the problems' files, so that the text without them is known to the letter:
a stored sweep goes on with the text that it began with.
"""

import json

_Workloads = dict[str, dict[str, int]]
_PLAIN_SIGNATURE = "def get_inputs()"

# The first workload has the file's own sizes. The others replace some of its globals.
_BY_TOKENS: _Workloads = {"prefill": {}, "batch_decode": {"tokens": 64}, "decode": {"tokens": 1}}
_BY_LENGTH: _Workloads = {
    "prefill": {},
    "short_prompts": {"batch_size": 16, "seq_len": 256},
    "one_prompt": {"batch_size": 1, "seq_len": 1024},
}
_ONE_IMAGE: _Workloads = {"batch": {}, "one_image": {"batch_size": 1}}
# Classifier-free guidance runs each image twice.
_ONE_GUIDED_IMAGE: _Workloads = {"batch": {}, "one_image": {"batch_size": 2}}

_PER_TOKEN = (
    *("fp8_block_scaled_matmul", "int8_matmul", "layer_norm", "moe_combine", "moe_layer"),
    *("moe_routing", "mx_quantize", "qk_norm_rope", "rmsnorm_residual_gate", "rotary_embedding"),
    "swiglu_projection",
)
_PER_SEQUENCE = (
    *("causal_conv1d_silu", "gated_delta_rule", "gated_linear_attention", "gqa_attention"),
    *("linear_recurrence", "llama_decoder_layer", "mamba2_block", "masked_softmax"),
    *("mla_attention", "recurrent_language_model", "selective_scan", "sink_attention"),
    "softcap_attention",
)
WORKLOADS_OF: dict[str, _Workloads] = {
    **dict.fromkeys(_PER_TOKEN, _BY_TOKENS),
    **dict.fromkeys(_PER_SEQUENCE, _BY_LENGTH),
    **dict.fromkeys(("dit_block", "group_norm_silu", "unet_denoiser"), _ONE_GUIDED_IMAGE),
    "vision_transformer": _ONE_IMAGE,
    "rope_cross_attention": {"batch": {}, "one_request": {"batch_size": 1}},
    "embedding_bag": {"training": {}, "ranking": {"bags": 512}},
    "gpt_language_model": {"prefill": {}, "one_prompt": {"batch_size": 1, "seq_len": 256}},
    "grouped_gemm": {"prefill": {}, "batch_decode": {"rows": 512}},
    "int4_groupwise_matmul": {
        "batch_decode": {},
        "decode": {"tokens": 1},
        "prefill": {"tokens": 1024},
    },
    "llama_decode_step": {
        "batch_decode": {},
        "long_context": {"batch_size": 1, "cache_len": 16384},
        "short_contexts": {"batch_size": 64, "cache_len": 256},
    },
    "mla_decode": {
        "batch_decode": {},
        "long_context": {"batch_size": 1, "cache_len": 32768},
        "short_contexts": {"batch_size": 128, "cache_len": 512},
    },
    "mla_expansion": {"prefill": {}, "batch_decode": {"batch_size": 64, "seq_len": 1}},
    "multi_lora_linear": {"batch_decode": {}, "few_requests": {"tokens": 8}},
    "paged_decode_attention": {
        "batch_decode": {},
        "long_context": {"batch_size": 1, "pages_per_sequence": 2048},
        "short_contexts": {"batch_size": 128, "pages_per_sequence": 32},
    },
    "sliding_window_attention": {
        "prefill": {},
        "short_prompts": {"batch_size": 8, "seq_len": 512},
    },
    "top_k_top_p_sampling": {"batch_decode": {}, "few_requests": {"batch_size": 8}},
    "varlen_attention": {"prefill": {}, "short_prompts": {"total_tokens": 4096, "sequences": 64}},
}


def with_workloads(name: str, text: str) -> str:
    if (workloads := WORKLOADS_OF.get(name)) is None:
        return text
    lines = "".join(f'    "{key}": {json.dumps(sizes)},\n' for key, sizes in workloads.items())
    sizes = dict.fromkeys(size for each in workloads.values() for size in each)
    keywords = ", ".join(f"{size}: int = {size}" for size in sizes)
    return text.replace(
        _PLAIN_SIGNATURE, f"WORKLOADS = {{\n{lines}}}\n\n\ndef get_inputs({keywords})"
    )
