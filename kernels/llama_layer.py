"""A Llama's decoder layer in bf16: six launches around the model's own attention."""

from pathlib import Path

from torch.utils.cpp_extension import load_inline
from transformers.models.llama import modeling_llama as llama

REPLACES = ("LlamaDecoderLayer",)
STAGES = 4
BAND = 8
NORM_PACKS = 2
TUNE = {"STAGES": [3, 4], "BAND": [1, 2, 4, 8, 16, 32], "NORM_PACKS": [1, 2, 4]}

extension = load_inline(
    name="llama_layer",
    cpp_sources="""
    using torch::Tensor;
    std::tuple<Tensor, Tensor, Tensor>
    before_attention(Tensor, Tensor, double, Tensor, Tensor, Tensor, Tensor, Tensor);
    Tensor after_attention(Tensor, Tensor, Tensor, Tensor, double, Tensor, Tensor, Tensor);
    """,
    cuda_sources=[
        f"constexpr int STAGES = {STAGES}, BAND = {BAND}, NORM_PACKS = {NORM_PACKS};",
        "constexpr int ROTARY_THREADS = 160;",
        Path(__file__).with_name("common.cuh").read_text(),
        Path(__file__).with_name("llama_common.cuh").read_text(),
        Path(__file__).with_name("hopper.cuh").read_text(),
        Path(__file__).with_name("tile_pipeline.cuh").read_text(),
        Path(__file__).with_name("llama_norm.cuh").read_text(),
        Path(__file__).with_name("llama_rotary.cuh").read_text(),
        Path(__file__).with_name("llama_mlp.cuh").read_text(),
        Path(__file__).with_name("llama_layer.cu").read_text(),
    ],
    functions=["before_attention", "after_attention"],
    # Any GPU but Hopper gets the kernels from PTX.
    extra_cuda_cflags=[
        "-gencode=arch=compute_90a,code=sm_90a",
        "-gencode=arch=compute_80,code=compute_80",
    ],
)


class ModelNew(Model):  # noqa: F821
    def forward(
        self,
        hidden_states,
        attention_mask=None,
        position_ids=None,
        cache=None,
        use_cache=False,
        position_embeddings=None,
        past_key_values=None,
        **kwargs,
    ):
        attention, mlp = self.self_attn, self.mlp
        q, k, v = extension.before_attention(
            hidden_states,
            self.input_layernorm.weight,
            self.input_layernorm.variance_epsilon,
            attention.q_proj.weight,
            attention.k_proj.weight,
            attention.v_proj.weight,
            *position_embeddings,
        )
        # Earlier releases of transformers call the cache past_key_values.
        if cache is not None:
            k, v = cache.update(k, v, attention.layer_idx, kwargs=kwargs)
        elif past_key_values is not None:
            k, v = past_key_values.update(k, v, attention.layer_idx)
        attend = llama.ALL_ATTENTION_FUNCTIONS.get_interface(
            attention.config._attn_implementation, llama.eager_attention_forward
        )
        kwargs |= {"scaling": attention.scaling, "position_ids": position_ids}
        mixed, _ = attend(attention, q, k, v, attention_mask, **kwargs)
        return extension.after_attention(
            hidden_states,
            mixed,
            attention.o_proj.weight,
            self.post_attention_layernorm.weight,
            self.post_attention_layernorm.variance_epsilon,
            mlp.gate_proj.weight,
            mlp.up_proj.weight,
            mlp.down_proj.weight,
        )
