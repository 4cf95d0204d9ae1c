// The gated MLP. On Hopper one launch makes both first products and joins them in registers, so
// that neither reaches memory. The last product is cuBLAS's.

// A tile is 128 columns of the gate beside the same columns of the other product.
struct GatedProducts {
  static constexpr Form FORM = COLUMNS_FIRST;
  CUtensorMap x, gate, up, out;
  TileGrid grid;
  int tiles, steps;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
__device__ __forceinline__ Operands operands_of(const GatedProducts& work, int tile) {
  const auto [row, across] = corner_of(work.grid, tile);
  return {&work.x, {&work.gate, &work.up}, row, {across * 2 * BOX, across * 2 * BOX}};
}

template <> struct Epilogue<GatedProducts> {
  FinishedRows finished;

  // The exponentials are spread over all four steps, where the products hide them.
  __device__ __forceinline__ void send(int step) {
    if (!finished.out) return;
#pragma unroll
    for (int pair = 8 * step; pair < 8 * step + 8; ++pair) {
      const unsigned gates = finished.pairs[pair];
      const unsigned opened = bf16_pair(silu(__uint_as_float(gates << 16)),
                                        silu(__uint_as_float(gates & 0xffff0000u)));
      asm("mul.rn.bf16x2 %0, %1, %2;"
          : "=r"(finished.pairs[pair]) : "r"(opened), "r"(finished.pairs[pair + 32]));
    }
    if (step % 2) finished.send(step / 2);
  }

  __device__ __forceinline__ void begin(const GatedProducts& work, int tile, int warp_row) {
    const auto [row, across] = corner_of(work.grid, tile);
    finished.out = &work.out, finished.row = row + warp_row, finished.column = across * 2 * BOX;
  }

  __device__ __forceinline__ void finish(const GatedProducts&, const float (&sums)[128]) {
    finished.take(sums);
  }
};
#endif

__global__ void apply_gates(const bf16* __restrict__ gates, bf16* __restrict__ values, long count) {
  const long at = (long(blockIdx.x) * blockDim.x + threadIdx.x) * 8;
  if (at >= count) return;
  const auto gate = load<8>(gates + at);
  auto result = load<8>(values + at);
#pragma unroll
  for (int i = 0; i < 8; ++i)
    result.at[i] = __hmul(result.at[i], __float2bfloat16(silu(widen(gate.at[i]))));
  store(values + at, result);
}

// silu(rows @ w_gate.T) * (rows @ w_up.T)
inline torch::Tensor gated(const torch::Tensor& rows, const torch::Tensor& w_gate,
                           const torch::Tensor& w_up) {
  TORCH_CHECK(w_gate.sizes() == w_up.sizes(), "the gate and the up-projection must have one shape");
  const auto gate = weight_for(rows, w_gate), up = weight_for(rows, w_up);
  if (!on_hopper()) {
    const auto gates = at::mm(rows, gate.t()), out = at::mm(rows, up.t());
    apply_gates<<<ceil_div(out.numel(), 8 * 256), 256, 0, stream()>>>(data<bf16>(gates),
                                                                      data<bf16>(out), out.numel());
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
  }
  auto out = torch::empty({rows.size(0), gate.size(0)}, rows.options());
  const TileGrid grid = tile_grid(rows.size(0), ceil_div(gate.size(0), 2 * BOX));
  launch_tiles(GatedProducts{boxes_of(rows, TILE_ROWS), boxes_of(gate, BOX), boxes_of(up, BOX),
                             boxes_of(out, WARP_ROWS), grid, grid.down * grid.across,
                             steps_for(rows.size(1))});
  return out;
}

torch::Tensor gated_mlp(torch::Tensor x, torch::Tensor w_gate, torch::Tensor w_up,
                        torch::Tensor w_down) {
  const c10::cuda::CUDAGuard on_device(x.device());
  return at::mm(gated(rows_of(x), w_gate, w_up), w_down.t()).view(x.sizes());
}
