// What our operators share: packed loads, and large fp32 products on tensor cores.
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <torch/extension.h>

constexpr unsigned WARP = 0xffffffffu;
constexpr float LOG2_E = 1.4426950408889634f;

template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T at[N];
};

template <int N, class T> __device__ __forceinline__ Pack<T, N> load(const T* from) {
  return *reinterpret_cast<const Pack<T, N>*>(from);
}

template <int N, class T> __device__ __forceinline__ Pack<T, N> load_if(bool is, const T* from) {
  Pack<T, N> values = {};
  if (is) values = load<N>(from);
  return values;
}

template <int N, class T> __device__ __forceinline__ void store(T* to, const Pack<T, N>& values) {
  // nvcc would write eight 16-bit floats in four pieces.
  if constexpr (N == 8 && sizeof(T) == 2) {
    __stwb(reinterpret_cast<uint4*>(to), reinterpret_cast<const uint4&>(values));
  } else {
    *reinterpret_cast<Pack<T, N>*>(to) = values;
  }
}

// torch builds extensions without the implicit conversions of 16-bit floats.
__device__ __forceinline__ float widen(float value) { return value; }
__device__ __forceinline__ float widen(__nv_bfloat16 value) { return __bfloat162float(value); }
__device__ __forceinline__ void put(float& to, float value) { to = value; }
__device__ __forceinline__ void put(__nv_bfloat16& to, float value) { to = __float2bfloat16(value); }

__device__ __forceinline__ float fast_exp2(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

// Reduces over groups of LANES neighbouring lanes.
template <int LANES> __device__ __forceinline__ float lanes_max(float value) {
#pragma unroll
  for (int step = LANES / 2; step; step /= 2) value = fmaxf(value, __shfl_xor_sync(WARP, value, step));
  return value;
}

template <int LANES> __device__ __forceinline__ float lanes_sum(float value) {
#pragma unroll
  for (int step = LANES / 2; step; step /= 2) value += __shfl_xor_sync(WARP, value, step);
  return value;
}

__device__ __forceinline__ float peak_of(const Pack<float, 8>& values) {
  float peak = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) peak = fmaxf(peak, fabsf(values.at[i]));
  return peak;
}

// Numbers are (high + low) * scale, with 22 bits. The scale is the power of two with which `peak`
// fills fp16's range.
struct Split {
  Pack<__half, 8> high, low;
  float scale;
};

__device__ __forceinline__ Split split_eight(const Pack<float, 8>& values, float peak) {
  const int exponent = max(__float_as_int(peak) >> 23, 15);
  const float growth = __int_as_float((268 - exponent) << 23);
  Split split;
  split.scale = __int_as_float((exponent - 14) << 23);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    split.high.at[i] = __float2half(values.at[i] * growth);
    split.low.at[i] = __float2half(values.at[i] * growth - __half2float(split.high.at[i]));
  }
  return split;
}

// Rows [low, high, high] times rows [high, low, high] give the three terms that matter in one fp16
// product. The large term is last, as tensor cores round sums down.
__global__ void split_rows(const float* __restrict__ rows, __half* __restrict__ terms,
                           float* __restrict__ scales, int count, int width, int low_term) {
  __shared__ float peaks[32];
  const long row = long(blockIdx.x) * blockDim.y + threadIdx.y;
  const int column = threadIdx.x * 8, warps = blockDim.x / 32;
  const bool inside = row < count && column < width;
  const auto values = load_if<8>(inside, rows + row * width + column);

  float peak = lanes_max<32>(peak_of(values));
  if (threadIdx.x % 32 == 0) peaks[threadIdx.y * warps + threadIdx.x / 32] = peak;
  __syncthreads();
  for (int warp = 0; warp < warps; ++warp) peak = fmaxf(peak, peaks[threadIdx.y * warps + warp]);
  if (!inside) return;

  const auto [high, low, scale] = split_eight(values, peak);
  if (column == 0) scales[row] = scale;
  __half* to = terms + row * 3 * width + column;
  store(to + low_term * width, low);
  store(to + (1 - low_term) * width, high);
  store(to + 2 * width, high);
}

inline int ceil_div(long count, long size) { return int((count + size - 1) / size); }

inline cudaStream_t stream() { return c10::cuda::getCurrentCUDAStream(); }

// The tensor as packed loads need it: dense, and starting on 16 bytes.
inline torch::Tensor dense(const torch::Tensor& tensor, const torch::Tensor& like) {
  TORCH_CHECK(tensor.is_cuda() && tensor.numel() > 0, "tensors must be on the GPU, and not empty");
  TORCH_CHECK(tensor.scalar_type() == like.scalar_type() &&
                  (like.scalar_type() == torch::kFloat || like.scalar_type() == torch::kBFloat16),
              "tensors must be all float32 or all bfloat16, and one is ", tensor.scalar_type());
  const auto packed = tensor.contiguous();
  return reinterpret_cast<uintptr_t>(packed.data_ptr()) % 16 ? packed.clone() : packed;
}

template <class T> T* data(const torch::Tensor& tensor) {
  return tensor.defined() ? static_cast<T*>(tensor.data_ptr()) : nullptr;
}

inline std::pair<torch::Tensor, torch::Tensor> split_terms(const torch::Tensor& rows, int low_term) {
  const long count = rows.size(0), width = rows.size(1);
  TORCH_CHECK(width % 8 == 0 && width <= 8192,
              "a product's inner size must be a multiple of 8 up to 8192, and is ", width);
  auto terms = torch::empty({count, 3 * width}, rows.options().dtype(torch::kHalf));
  auto scales = torch::empty({count}, rows.options());
  const int across = ceil_div(width, 256) * 32, down = std::max(256 / across, 1);
  split_rows<<<ceil_div(count, down), dim3(across, down), 0, stream()>>>(
      data<float>(rows), data<__half>(terms), data<float>(scales), count, width, low_term);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return {terms, scales};
}

// x @ weight.T in fp32, still to be multiplied by the scales of its rows and columns, if any.
struct Unscaled {
  torch::Tensor product, row_scales, column_scales;
};

inline Unscaled unscaled_product(const torch::Tensor& x, const torch::Tensor& weight) {
  const auto rows = dense(x, x).flatten(0, -2);
  if (x.scalar_type() != torch::kFloat) return {at::mm(rows, weight.t(), torch::kFloat), {}, {}};
  const auto left = split_terms(rows, 0), right = split_terms(dense(weight, x), 1);
  return {at::mm(left.first, right.first.t(), torch::kFloat), left.second, right.second};
}
