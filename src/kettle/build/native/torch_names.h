// The names of torch/types.h, after core.h.
//
// torch::empty and the other factories are ATen's here. They differ only over requires_grad, and a
// source that names it gets aten.h.
namespace torch {
using namespace at;
using std::nullopt;
using std::optional;
using Dtype = at::ScalarType;

#define KETTLE_DTYPE(long_name, short_name, type) \
  constexpr Dtype long_name = Dtype::type, short_name = Dtype::type;
KETTLE_DTYPE(kUInt8, kU8, Byte)
KETTLE_DTYPE(kUInt16, kU16, UInt16)
KETTLE_DTYPE(kUInt32, kU32, UInt32)
KETTLE_DTYPE(kUInt64, kU64, UInt64)
KETTLE_DTYPE(kInt8, kI8, Char)
KETTLE_DTYPE(kInt16, kI16, Short)
KETTLE_DTYPE(kInt32, kI32, Int)
KETTLE_DTYPE(kInt64, kI64, Long)
KETTLE_DTYPE(kFloat16, kF16, Half)
KETTLE_DTYPE(kFloat32, kF32, Float)
KETTLE_DTYPE(kFloat64, kF64, Double)
}  // namespace torch
