"""A Llama's decoder layer on the CPU: two calls around the model's own attention."""

from pathlib import Path

from torch.utils.cpp_extension import load_inline
from transformers.models.llama import modeling_llama as llama

REPLACES = ("LlamaDecoderLayer",)
TILE_ROWS = 4
TILE_COLUMNS = 3
TUNE = {"TILE_ROWS": [2, 3, 4, 6], "TILE_COLUMNS": [2, 3, 4]}

extension = load_inline(
    name="cpu_llama_layer",
    cpp_sources=[
        f"constexpr int TILE_ROWS = {TILE_ROWS}, TILE_COLUMNS = {TILE_COLUMNS};",
        Path(__file__).with_name("lanes.h").read_text(),
        Path(__file__).with_name("norm.h").read_text(),
        Path(__file__).with_name("rotary.h").read_text(),
        Path(__file__).with_name("products.h").read_text(),
        Path(__file__).with_name("llama_layer.cpp").read_text(),
    ],
    functions=["before_attention", "after_attention"],
    extra_cflags=["-O3", "-fopenmp"],
    extra_ldflags=["-fopenmp"],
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
