// fp32 attention on Hopper's tensor cores. Each number is scaled and split into two fp16
// halves, and three products give the terms that matter.
//
// A tile is 64 tokens of one head, in BOXES boxes of high halves and as many of low ones. It is
// stored swizzled and padded with zeros, so that one plain copy brings it to shared memory.
#include <cfloat>

// The candidate sets ATTENTION_STAGES and TILES_PER_BLOCK.
template <int BOXES> constexpr int TILE_BYTES = 2 * BOXES * BOX_BYTES;

// In the order batch, head, tile.
struct SplitTiles {
  char* halves;
  float* scales;
  int tokens, tiles;
};

// Where eight neighbours lie in a tile's high halves.
__device__ __forceinline__ int swizzled(int row, int eight) {
  return eight / 8 * BOX_BYTES + row * ROW_BYTES + (eight % 8 ^ row % 8) * 16;
}

template <int BOXES>
__global__ void __launch_bounds__(BOX * 8 * BOXES)
    split_heads(const float* __restrict__ from, long row_stride, int head_dim, SplitTiles to) {
  __shared__ float peaks[16 * BOXES];
  const int row = threadIdx.x / (8 * BOXES), eight = threadIdx.x % (8 * BOXES),
            token = blockIdx.y * BOX + row;
  from += (long(blockIdx.z) * to.tokens + token) * row_stride + blockIdx.x * head_dim;
  const auto values = load_if<8>(token < to.tokens && eight * 8 < head_dim, from + eight * 8);
  const float peak = lanes_max<32>(peak_of(values));
  if (threadIdx.x % 32 == 0) peaks[threadIdx.x / 32] = peak;
  __syncthreads();

  const Split split = split_eight(values, lanes_max<16 * BOXES>(peaks[threadIdx.x % (16 * BOXES)]));
  const long tile = (long(blockIdx.z) * gridDim.x + blockIdx.x) * to.tiles + blockIdx.y;
  char* at = to.halves + tile * TILE_BYTES<BOXES> + swizzled(row, eight);
  store(reinterpret_cast<__half*>(at), split.high);
  store(reinterpret_cast<__half*>(at + BOXES * BOX_BYTES), split.low);
  if (threadIdx.x == 0) to.scales[tile] = split.scale;
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// The left side's pairs, in the order of the product's sums.
template <int PAIRS> struct SplitPairs {
  unsigned high[PAIRS], low[PAIRS];
};

// The large term is last, as tensor cores round sums down.
template <bool RIGHT_ROWS_ARE_INNER, int PAIRS>
__device__ __forceinline__ void start_terms(float (&sums)[32], const SplitPairs<PAIRS>& left,
                                            unsigned high, unsigned low) {
#pragma unroll
  for (int term = 0; term < 3; ++term)
#pragma unroll
    for (int i = 0; i < PAIRS / 4; ++i)
      start_product<RIGHT_ROWS_ARE_INNER>(sums, (term ? left.high : left.low) + 4 * i,
                                          operand_at(term == 1 ? low : high) +
                                              i / 4 * BOX_BYTES / 16 +
                                              i % 4 * NEXT_INNER<RIGHT_ROWS_ARE_INNER>,
                                          term || i);
}

__device__ __forceinline__ unsigned fp16_pair(float first, float second) {
  unsigned pair;
  asm volatile("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

// One row's softmax over the tiles so far, in base 2.
struct RunningRow {
  float peak = -INFINITY, total = 0, kept, added;

  // Weights count from the tile's own peak, which keeps them in fp16's range. What the earlier
  // tiles and this one are then worth is left in `kept` and `added`.
  __device__ __forceinline__ void weigh(const float (&scores)[32], int half, float scale,
                                        SplitPairs<16>& weights) {
    float top = -INFINITY, sum = 0;
#pragma unroll
    for (int pair = half; pair < 16; pair += 2)
      top = fmaxf(top, fmaxf(scores[2 * pair], scores[2 * pair + 1]));
    top = lanes_max<4>(top);
#pragma unroll
    for (int pair = half; pair < 16; pair += 2) {
      float weight[2], high[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        sum += weight[i] = fast_exp2((scores[2 * pair + i] - top) * scale);
        high[i] = __uint_as_float(__float_as_uint(weight[i]) & 0xffffe000u);
      }
      weights.high[pair] = fp16_pair(high[0], high[1]);
      weights.low[pair] = fp16_pair(weight[0] - high[0], weight[1] - high[1]);
    }
    const float own_peak = __fmul_rn(top, scale), new_peak = fmaxf(peak, own_peak);
    kept = fast_exp2(peak - new_peak), added = fast_exp2(own_peak - new_peak);
    peak = new_peak, total = total * kept + sum * added;
  }
};
#endif

// A warpgroup keeps a tile of queries in registers. The block's first thread fetches keys and
// values for all of them, one tile ahead.
template <int BOXES>
__global__ void __launch_bounds__(TILES_PER_BLOCK * 128, 1)
    attend_in_tiles(SplitTiles q, SplitTiles k, SplitTiles v, float* __restrict__ out, int head_dim,
                    bool causal) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  constexpr int BYTES = TILE_BYTES<BOXES>, LOW = BYTES / 2;
  extern __shared__ __align__(1024) char attention_memory[];
  const unsigned shared = __cvta_generic_to_shared(attention_memory);
  const unsigned full = shared + 2 * ATTENTION_STAGES * BYTES, empty = full + 8 * ATTENTION_STAGES;
  const int warp = __shfl_sync(WARP, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  if (threadIdx.x < ATTENTION_STAGES) {
    init_barrier(full + 8 * threadIdx.x, 1);
    init_barrier(empty + 8 * threadIdx.x, 4 * TILES_PER_BLOCK);
  }
  __syncthreads();

  // Causal blocks with the most keys start first. Past the last tile a warpgroup repeats that one.
  const long head = long(blockIdx.z) * gridDim.x + blockIdx.x;
  const int first = (gridDim.y - 1 - blockIdx.y) * TILES_PER_BLOCK;
  const int own = min(first + warp / 4, q.tiles - 1);
  const int steps = causal ? own + 1 : k.tiles;
  const int block_steps = causal ? min(first + TILES_PER_BLOCK, k.tiles) : k.tiles;
  const auto fetch = [&](int step) {
    if (warp || step >= block_steps) return;
    if (is_chosen_lane()) {
      const unsigned stage = step % ATTENTION_STAGES, to = shared + 2 * stage * BYTES;
      wait_for(empty + 8 * stage, ~(step / ATTENTION_STAGES) & 1);
      expect_bytes(full + 8 * stage, 2 * BYTES);
      load_bytes(to, k.halves + (head * k.tiles + step) * BYTES, BYTES, full + 8 * stage);
      load_bytes(to + BYTES, v.halves + (head * k.tiles + step) * BYTES, BYTES, full + 8 * stage);
    }
    __syncwarp();
  };
  fetch(0);

  const int row = warp % 4 * 16 + lane / 4;
  SplitPairs<16 * BOXES> queries;
#pragma unroll
  for (int pair = 0; pair < 16 * BOXES; ++pair) {
    const char* at = q.halves + (head * q.tiles + own) * BYTES +
                     swizzled(row + pair % 2 * 8, pair / 2) + lane % 4 * 4;
    queries.high[pair] = *reinterpret_cast<const unsigned*>(at);
    queries.low[pair] = *reinterpret_cast<const unsigned*>(at + LOW);
  }
  const float query_scale = q.scales[head * q.tiles + own] * LOG2_E / sqrtf(head_dim);

  RunningRow rows[2];
  float mixed[BOXES][32] = {};
  for (int step = 0; step < steps; ++step) {
    const unsigned stage = step % ATTENTION_STAGES, keys = shared + 2 * stage * BYTES;
    const float key_scale = k.scales[head * k.tiles + step],
                value_scale = v.scales[head * k.tiles + step];
    float sums[32];
    wait_for(full + 8 * stage, step / ATTENTION_STAGES & 1);
    open_products();
    start_terms<false>(sums, queries, keys, keys + LOW);
    close_products();
    fetch(step + 1);
    wait_for_products(sums);

    if (step == steps - 1) {
#pragma unroll
      for (int i = 0; i < 32; ++i)
        if (i / 4 * 8 + lane % 4 * 2 + i % 2 >
            (causal ? row + i / 2 % 2 * 8 : k.tokens - 1 - step * BOX))
          sums[i] = -INFINITY;
    }
    SplitPairs<16> weights;
#pragma unroll
    for (int half = 0; half < 2; ++half)
      rows[half].weigh(sums, half, fmaxf(query_scale * key_scale, FLT_MIN), weights);

    // Each tile is summed apart, so that the tensor cores' rounding does not pile up.
#pragma unroll
    for (int box = 0; box < BOXES; ++box) {
      const unsigned values = keys + BYTES + box * BOX_BYTES;
      open_products();
      start_terms<true>(sums, weights, values, values + LOW);
      close_products();
#pragma unroll
      for (int i = 0; i < 32; ++i) mixed[box][i] *= rows[i / 2 % 2].kept;
      wait_for_products(sums);
#pragma unroll
      for (int i = 0; i < 32; ++i) mixed[box][i] += sums[i] * (rows[i / 2 % 2].added * value_scale);
    }
    if (lane == 0) arrive(empty + 8 * stage);
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float share = 1 / lanes_sum<4>(rows[half].total);
    const int token = (first + warp / 4) * BOX + row + 8 * half;
    float* to = out + ((long(blockIdx.z) * q.tokens + token) * gridDim.x + blockIdx.x) * head_dim +
                lane % 4 * 2;
#pragma unroll
    for (int eight = 0; eight < 8 * BOXES; ++eight) {
      const float* pair = mixed[eight / 8] + eight % 8 * 4 + 2 * half;
      if (token < q.tokens && eight * 8 < head_dim)
        store(to + eight * 8, Pack<float, 2>{pair[0] * share, pair[1] * share});
    }
  }
#endif
}

template <int BOXES>
torch::Tensor attend_split(const std::array<torch::Tensor, 3>& qkv, bool causal) {
  const int batch = qkv[0].size(0), heads = qkv[0].size(2), head_dim = qkv[0].size(3);
  torch::Tensor memory[3];
  SplitTiles split[3];
  for (int i = 0; i < 3; ++i) {
    const int tokens = qkv[i].size(1), tiles = ceil_div(tokens, BOX);
    const long count = long(batch) * heads * tiles, floats = count * TILE_BYTES<BOXES> / 4;
    memory[i] = torch::empty({floats + count}, qkv[i].options());
    split[i] = {data<char>(memory[i]), data<float>(memory[i]) + floats, tokens, tiles};
    split_heads<BOXES><<<dim3(heads, tiles, batch), BOX * 8 * BOXES, 0, stream()>>>(
        data<float>(qkv[i]), qkv[i].is_contiguous() ? heads * head_dim : qkv[i].stride(1), head_dim,
        split[i]);
  }
  auto out = torch::empty(qkv[0].sizes(), qkv[0].options());
  const int bytes = 2 * ATTENTION_STAGES * (TILE_BYTES<BOXES> + 8);
  C10_CUDA_CHECK(cudaFuncSetAttribute(attend_in_tiles<BOXES>,
                                      cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
  const dim3 blocks(heads, ceil_div(split[0].tiles, TILES_PER_BLOCK), batch);
  attend_in_tiles<BOXES><<<blocks, TILES_PER_BLOCK * 128, bytes, stream()>>>(
      split[0], split[1], split[2], data<float>(out), head_dim, causal);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}
