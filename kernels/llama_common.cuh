// What the kernels for a Llama share. They all work in bf16.
#include <c10/cuda/CUDAGuard.h>

using bf16 = __nv_bfloat16;

__device__ __forceinline__ float silu(float value) {
  return __fdividef(value, 1 + fast_exp2(-value * LOG2_E));
}

inline torch::Tensor dense_bf16(const torch::Tensor& tensor) {
  TORCH_CHECK(tensor.scalar_type() == torch::kBFloat16, "tensors must be bfloat16, and one is ",
              tensor.scalar_type());
  return dense(tensor, tensor);
}

// As [rows, width].
inline torch::Tensor rows_of(const torch::Tensor& tensor) {
  const long width = tensor.size(-1);
  TORCH_CHECK(width % 8 == 0, "widths must be multiples of 8, and one is ", width);
  return dense_bf16(tensor).view({-1, width});
}

inline torch::Tensor weight_for(const torch::Tensor& rows, const torch::Tensor& weight) {
  TORCH_CHECK(weight.dim() == 2 && weight.size(1) == rows.size(1) && weight.size(0) % 8 == 0,
              "expected a weight of [a multiple of 8, ", rows.size(1), "], and got ", weight.sizes());
  return dense_bf16(weight);
}
