// What the CPU's kernels share: fp32 and bf16, read as vectors of eight floats.
#include <torch/extension.h>

#include <cmath>
#include <cstring>

using torch::Tensor;

inline Tensor dense(const Tensor& tensor, const Tensor& like) {
#ifdef __x86_64__
  TORCH_CHECK(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"),
              "these kernels need a CPU with AVX2 and FMA");
#endif
  TORCH_CHECK(tensor.is_cpu() && tensor.numel() > 0, "tensors must be on the CPU, and not empty");
  TORCH_CHECK(tensor.scalar_type() == like.scalar_type() &&
                  (like.scalar_type() == torch::kFloat || like.scalar_type() == torch::kBFloat16),
              "tensors must be all float32 or all bfloat16, and one is ", tensor.scalar_type());
  return tensor.contiguous();
}

// Only for a function that is called after `dense`.
#ifdef __x86_64__
#define VECTORISED __attribute__((target("avx2,fma"), noinline))
#else
#define VECTORISED
#endif
#define INLINED __attribute__((always_inline)) inline

using Lanes = float __attribute__((vector_size(32), aligned(4), may_alias));
using Words = uint32_t __attribute__((vector_size(32), aligned(2), may_alias));
// Its bits. PyTorch's own type has a branch in its rounding, which keeps loops scalar.
using bf16 = uint16_t;

INLINED float widen(float value) { return value; }

INLINED float widen(bf16 value) {
  const uint32_t bits = uint32_t(value) << 16;
  float wide;
  std::memcpy(&wide, &bits, 4);
  return wide;
}

INLINED void put(float& to, float value) { to = value; }

// To the nearest, and to even in a tie.
INLINED void put(bf16& to, float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, 4);
  to = value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

template <class T> T* data(const Tensor& tensor) { return static_cast<T*>(tensor.data_ptr()); }

// Calls `work` with a value of the tensor's type.
template <class Work> void with_type_of(const Tensor& tensor, Work work) {
  if (tensor.scalar_type() == torch::kFloat) work(float());
  else work(bf16());
}

// Fewer elements are not worth waking the other threads.
constexpr long SHARED_WORK = 1 << 15;
