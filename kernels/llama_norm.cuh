// RMSNorm in one pass, with a row in a block's registers. The candidate sets NORM_PACKS, the number
// of 16-byte loads that each thread makes.

// With ADD, `residual` is first added to `x`, in place.
template <bool ADD>
__global__ void __launch_bounds__(1024)
    normalize_rows(bf16* __restrict__ x, const bf16* __restrict__ residual,
                   const bf16* __restrict__ gain, bf16* __restrict__ out, int width, float epsilon) {
  __shared__ float totals[32];
  const long start = long(blockIdx.x) * width;
  const auto column = [](int pack) { return int(pack * blockDim.x + threadIdx.x) * 8; };
  Pack<bf16, 8> values[NORM_PACKS], added[NORM_PACKS];
#pragma unroll
  for (int pack = 0; pack < NORM_PACKS; ++pack) {
    values[pack] = load_if<8>(column(pack) < width, x + start + column(pack));
    if (ADD) added[pack] = load_if<8>(column(pack) < width, residual + start + column(pack));
  }
  float total = 0;
#pragma unroll
  for (int pack = 0; pack < NORM_PACKS; ++pack) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      bf16& value = values[pack].at[i];
      if (ADD) value = __hadd(value, added[pack].at[i]);
      total += widen(value) * widen(value);
    }
    if (ADD && column(pack) < width) store(x + start + column(pack), values[pack]);
  }
  total = lanes_sum<32>(total);
  if (threadIdx.x % 32 == 0) totals[threadIdx.x / 32] = total;
  __syncthreads();
  total = lanes_sum<32>(threadIdx.x % 32 < blockDim.x / 32 ? totals[threadIdx.x % 32] : 0.0f);

  const float scale = rsqrtf(total / width + epsilon);
#pragma unroll
  for (int pack = 0; pack < NORM_PACKS; ++pack) {
    if (column(pack) >= width) break;
    auto result = load<8>(gain + column(pack));
#pragma unroll
    for (int i = 0; i < 8; ++i)
      result.at[i] = __hmul(result.at[i], __float2bfloat16(widen(values[pack].at[i]) * scale));
    store(out + start + column(pack), result);
  }
}

// `rows` and `residual` are from rows_of.
inline torch::Tensor normalized(const torch::Tensor& rows, const torch::Tensor& residual,
                                const torch::Tensor& gain, double epsilon) {
  const long width = rows.size(1);
  const int threads = ceil_div(width, 8 * NORM_PACKS * 32) * 32;
  TORCH_CHECK(threads <= 1024, "a norm's width may be at most ", 8192 * NORM_PACKS);
  TORCH_CHECK(gain.numel() == width, "expected ", width, " gains, and got ", gain.sizes());
  const auto gains = dense_bf16(gain);
  auto out = torch::empty(rows.sizes(), rows.options());
  const auto kernel = residual.defined() ? normalize_rows<true> : normalize_rows<false>;
  kernel<<<rows.size(0), threads, 0, stream()>>>(data<bf16>(rows), data<bf16>(residual),
                                                 data<bf16>(gains), data<bf16>(out), width, epsilon);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

torch::Tensor rms_norm(torch::Tensor x, torch::Tensor gain, double epsilon) {
  const c10::cuda::CUDAGuard on_device(x.device());
  return normalized(rows_of(x), {}, gain, epsilon).view(x.sizes());
}
