// A decoder layer, but for its attention. On Hopper one launch makes queries, keys and values, and
// rotates the first two in registers. Each residual is added by a kernel that runs anyway.

// The tiles across are those of the queries, then the keys, then the values.
struct HeadProducts {
  CUtensorMap x, weights[3], outs[3];
  Angles angles;
  TileGrid grid;
  int first_across[3], tiles, steps;
};

template <int HEAD_DIM> struct HeadsOf : HeadProducts {
  static constexpr Form FORM = COLUMNS_FIRST;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
struct HeadPlace {
  int product, row, column;
};

__device__ __forceinline__ HeadPlace place_of(const HeadProducts& work, int tile) {
  const auto [row, across] = corner_of(work.grid, tile);
  const int product = (across >= work.first_across[1]) + (across >= work.first_across[2]);
  return {product, row, (across - work.first_across[product]) * TILE_COLUMNS};
}

__device__ __forceinline__ Operands operands_of(const HeadProducts& work, int tile) {
  const auto [product, row, column] = place_of(work, tile);
  return {&work.x, {work.weights + product, work.weights + product}, row, {column, column + 2 * BOX}};
}

// A thread has PAIRS pairs of each head, and a pair's partner is PAIRS / 2 further on.
template <int HEAD_DIM> struct Epilogue<HeadsOf<HEAD_DIM>> {
  static constexpr int PAIRS = HEAD_DIM / 4;
  FinishedRows finished;
  __nv_bfloat162 cosines[PAIRS], sines[PAIRS];
  bool is_rotated;

  __device__ __forceinline__ void send(int step) { finished.send(step); }

  // The angles wait in the registers that the tile before has just left.
  __device__ __forceinline__ void begin(const HeadProducts& work, int tile, int warp_row) {
    const auto [product, row, column] = place_of(work, tile);
    finished.out = work.outs + product, finished.row = row + warp_row, finished.column = column;
    is_rotated = product < 2;
    const unsigned lane = threadIdx.x % 32;
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      const long start = long((finished.row + lane / 4 + 8 * lower) % work.angles.rows) * HEAD_DIM;
#pragma unroll
      for (int pair = lower; pair < PAIRS; pair += 2) {
        const long at = start + pair / 2 * 8 + lane % 4 * 2;
        cosines[pair] = __ldg(reinterpret_cast<const __nv_bfloat162*>(work.angles.cosines + at));
        sines[pair] = __ldg(reinterpret_cast<const __nv_bfloat162*>(work.angles.sines + at));
      }
    }
  }

  __device__ __forceinline__ void finish(const HeadProducts&, const float (&sums)[128]) {
    finished.take(sums);
    if (!is_rotated) return;
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      const int own = i % (PAIRS / 2), other = own + PAIRS / 2, head = i / (PAIRS / 2) * PAIRS;
      auto& first = reinterpret_cast<__nv_bfloat162&>(finished.pairs[head + own]);
      auto& second = reinterpret_cast<__nv_bfloat162&>(finished.pairs[head + other]);
      const auto turned = __hmul2(first, sines[other]);
      first = __hfma2(first, cosines[own], __hmul2(__hneg2(second), sines[own]));
      second = __hfma2(second, cosines[other], turned);
    }
  }
};
#endif

// Queries, keys and values, as [batch, heads, tokens, head_dim].
std::tuple<torch::Tensor, torch::Tensor, torch::Tensor>
before_attention(torch::Tensor x, torch::Tensor gain, double epsilon, torch::Tensor w_q,
                 torch::Tensor w_k, torch::Tensor w_v, torch::Tensor cosines, torch::Tensor sines) {
  const c10::cuda::CUDAGuard on_device(x.device());
  TORCH_CHECK(x.dim() == 3, "expected [batch, tokens, width], and got ", x.sizes());
  const long batch = x.size(0), tokens = x.size(1), head_dim = cosines.size(-1);
  const auto rows = normalized(rows_of(x), {}, gain, epsilon);
  const torch::Tensor weights[] = {weight_for(rows, w_q), weight_for(rows, w_k), weight_for(rows, w_v)};
  const auto heads = [&](const torch::Tensor& product) {
    return product.view({batch, tokens, -1, head_dim}).transpose(1, 2);
  };
  if (!on_hopper() || (head_dim != 64 && head_dim != 128)) {
    const auto product = [&](int i) { return heads(at::mm(rows, weights[i].t())); };
    const auto [q, k] = rotate(product(0), product(1), cosines, sines);
    return {q, k, product(2)};
  }

  HeadProducts work = {boxes_of(rows, TILE_ROWS)};
  work.angles = angles_of(cosines, sines, batch, tokens);
  torch::Tensor outs[3];
  int across = 0;
  for (int i = 0; i < 3; ++i) {
    outs[i] = torch::empty({rows.size(0), weights[i].size(0)}, rows.options());
    work.weights[i] = boxes_of(weights[i], BOX), work.outs[i] = boxes_of(outs[i], WARP_ROWS);
    work.first_across[i] = across;
    across += ceil_div(weights[i].size(0), TILE_COLUMNS);
  }
  work.grid = tile_grid(rows.size(0), across);
  work.tiles = work.grid.down * across, work.steps = steps_for(rows.size(1));
  if (head_dim == 64) launch_tiles(HeadsOf<64>{work});
  else launch_tiles(HeadsOf<128>{work});
  return {heads(outs[0]), heads(outs[1]), heads(outs[2])};
}

// `mixed` is what attention gave, as [batch, tokens, heads, head_dim].
torch::Tensor after_attention(torch::Tensor x, torch::Tensor mixed, torch::Tensor w_out,
                              torch::Tensor gain, double epsilon, torch::Tensor w_gate,
                              torch::Tensor w_up, torch::Tensor w_down) {
  const c10::cuda::CUDAGuard on_device(x.device());
  const auto residual = rows_of(x);
  auto sum = at::mm(mixed.reshape({residual.size(0), -1}), w_out.t());
  TORCH_CHECK(sum.sizes() == residual.sizes(), "the output projection must keep the layer's width");
  const auto hidden = gated(normalized(rows_of(sum), residual, gain, epsilon), w_gate, w_up);
  return sum.addmm_(hidden, w_down.t()).view(x.sizes());
}
