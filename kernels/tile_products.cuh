// Up to three large products in one launch on Hopper, with RoPE on the way out.
//
// Blocks stay for the whole launch, in pairs that share each tile of a weight. In a block, one
// thread fetches, and two warpgroups each multiply 64 rows by 256 columns. A finished bf16 tile
// waits in registers and leaves during the next tile's first steps, so tensor cores hardly rest.

constexpr int TILE_ROWS = 128, TILE_BOXES = 4, TILE_COLUMNS = TILE_BOXES * BOX, STAGES = 4;
constexpr int MULTIPLYING_WARPS = 8, WARP_ROWS = TILE_ROWS / MULTIPLYING_WARPS,
              MIN_TILED_ROWS = 1024;
constexpr int X_BYTES = TILE_ROWS * ROW_BYTES, STAGE_BYTES = X_BYTES + TILE_BOXES * BOX_BYTES;
constexpr int OUT_AT = STAGES * STAGE_BYTES, OUT_BYTES = WARP_ROWS * ROW_BYTES;
constexpr int FULL_AT = OUT_AT + 2 * MULTIPLYING_WARPS * OUT_BYTES, EMPTY_AT = FULL_AT + 8 * STAGES;

// A bf16 weight is stored as [columns, inner] or as [inner, columns]. fp32 comes as split terms.
enum Form { COLUMNS_FIRST, INNER_FIRST, SPLIT };

struct TiledProduct {
  CUtensorMap x, weight, out;
  int first_tile, rows;
  int positions;  // Rows to a sequence, or 0 where nothing is rotated.
  // For SPLIT, in place of `out`.
  float* wide_out;
  const float *row_scales, *column_scales;
  long row_stride;
};

// The products share their inner size and their width. A tile here is a pair's.
struct TiledProducts {
  TiledProduct each[3];
  const void* inv_freq;
  int tiles, columns, column_tiles, steps;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
struct Place {
  const TiledProduct* product;
  int row, column;
};

__device__ __forceinline__ Place place_of(const TiledProducts& all, int tile) {
  const auto* product =
      all.each + (tile >= all.each[1].first_tile) + (tile >= all.each[2].first_tile);
  const unsigned own = tile - product->first_tile;
  return {product, int(own / all.column_tiles * 2 + blockIdx.x % 2) * TILE_ROWS,
          int(own % all.column_tiles) * TILE_COLUMNS};
}

template <Form FORM>
__device__ __forceinline__ void fetch_tiles(const TiledProducts& all, unsigned shared) {
  unsigned turn = 0;
  for (int tile = blockIdx.x / 2; tile < all.tiles; tile += gridDim.x / 2) {
    const Place at = place_of(all, tile);
    for (int inner = 0; inner < all.steps * BOX; inner += BOX, ++turn) {
      const unsigned stage = turn % STAGES, to = shared + stage * STAGE_BYTES;
      const unsigned full = shared + FULL_AT + 8 * stage;
      wait_for(shared + EMPTY_AT + 8 * stage, ~(turn / STAGES) & 1);
      expect_bytes(full, STAGE_BYTES);
      load_box(to, at.product->x, at.row, inner, full);
#pragma unroll
      for (int i = 0; i < TILE_BOXES; i += 2) {
        const int box = i + blockIdx.x % 2, column = at.column + box * BOX;
        load_box_for_pair(to + X_BYTES + box * BOX_BYTES, at.product->weight,
                          FORM == INNER_FIRST ? inner : column,
                          FORM == INNER_FIRST ? column : inner, full);
      }
    }
  }
}

// The fast sine is accurate only within one turn, so whole turns come off first, in two parts.
__device__ __forceinline__ float2 cosine_and_sine(float angle) {
  const float turns = __fadd_rn(fmaf(angle, 0.15915494f, 12582912.0f), -12582912.0f);
  const float rest = fmaf(turns, 1.7484555e-7f, fmaf(turns, -6.2831855f, angle));
  return {__cosf(rest), __sinf(rest)};
}

// Passes each of a thread's 64 pairs of neighbours from `take` to `give`. To RoPE each box is a
// head, whose two halves are in the same thread. Even pairs are in `row`, and odd ones 8 below.
template <class T, class Take, class Give>
__device__ __forceinline__ void finish_pairs(const Pack<T, 2> (&inv_freq)[4], int row,
                                             int positions, Take take, Give give) {
  if (!positions) {
#pragma unroll
    for (int pair = 0; pair < 64; ++pair) give(pair, take(pair));
    return;
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const float position = unsigned(row + i % 2 * 8) % positions;
    const float2 first = cosine_and_sine(position * widen(inv_freq[i / 2].at[0]));
    const float2 second = cosine_and_sine(position * widen(inv_freq[i / 2].at[1]));
#pragma unroll
    for (int pair = i; pair < 64; pair += 16) {
      const float2 a = take(pair), b = take(pair + 8);
      give(pair, {a.x * first.x - b.x * first.y, a.y * second.x - b.y * second.y});
      give(pair + 8, {b.x * first.x + a.x * first.y, b.y * second.x + a.y * second.y});
    }
  }
}

__device__ __forceinline__ void store_scaled(const float (&sums)[128],
                                             const Pack<float, 2> (&inv_freq)[4],
                                             const TiledProduct& product, int row, int column,
                                             int columns) {
  const bool inside[] = {row < product.rows, row + 8 < product.rows};
  const float row_scales[] = {inside[0] ? product.row_scales[row] : 0,
                              inside[1] ? product.row_scales[row + 8] : 0};
  const float* column_scales = product.column_scales + column;
  float* const upper = product.wide_out + row * product.row_stride + column;
  float* const out[] = {upper, upper + 8 * product.row_stride};
  const auto take = [&](int pair) {
    const float2 scales = pair / 2 * 8 < columns - column
                              ? __ldg(reinterpret_cast<const float2*>(column_scales + pair / 2 * 8))
                              : float2{};
    return float2{sums[2 * pair] * row_scales[pair % 2] * scales.x,
                  sums[2 * pair + 1] * row_scales[pair % 2] * scales.y};
  };
  finish_pairs(inv_freq, row, product.positions, take, [&](int pair, float2 values) {
    if (inside[pair % 2] && pair / 2 * 8 < columns - column)
      *reinterpret_cast<float2*>(out[pair % 2] + pair / 2 * 8) = values;
  });
}

template <Form FORM>
__device__ __forceinline__ void multiply_fetched(const TiledProducts& all, unsigned shared,
                                                 int warp) {
  using T = std::conditional_t<FORM == SPLIT, float, __nv_bfloat16>;
  const int lane = threadIdx.x % 32;
  Pack<T, 2> inv_freq[4];
#pragma unroll
  for (int i = 0; i < 4; ++i)
    inv_freq[i] =
        load_if<2>(all.inv_freq, static_cast<const T*>(all.inv_freq) + 8 * i + lane % 4 * 2);

  float sums[128];
  unsigned finished[64], turn = 0;
  Place last = {};
  const auto send = [&](int box) {
    if (FORM == SPLIT || !last.product) return;
    const unsigned from = shared + OUT_AT + (2 * warp + box % 2) * OUT_BYTES;
    wait_for_stores<1>();
    __syncwarp();
    fill_box(from, finished + 16 * box);
    __syncwarp();
    if (lane == 0)
      store_box(last.product->out, last.row + warp * WARP_ROWS, last.column + box * BOX, from);
  };
  const auto start_step = [&](bool add) {
    const unsigned stage = turn % STAGES, from = shared + stage * STAGE_BYTES;
    const uint64_t x = operand_at(from + warp / 4 * BOX_BYTES), weight = operand_at(from + X_BYTES);
    wait_for(shared + FULL_AT + 8 * stage, turn / STAGES & 1);
    open_products();
#pragma unroll
    for (int i = 0; i < BOX / 16; ++i)
      start_product<FORM == INNER_FIRST, FORM == SPLIT>(
          sums, x + i * NEXT_INNER<false>, weight + i * NEXT_INNER<FORM == INNER_FIRST>, add || i);
    close_products();
  };
  // While one warpgroup waits here, the other has the tensor cores.
  const auto end_step = [&] {
    wait_for_products(sums);
    if (lane < 2) arrive_in_block(shared + EMPTY_AT + 8 * (turn % STAGES), lane);
    ++turn;
  };

  for (int tile = blockIdx.x / 2; tile < all.tiles; tile += gridDim.x / 2) {
#pragma unroll
    for (int step = 0; step < TILE_BOXES; ++step) start_step(step), send(step), end_step();
    last = place_of(all, tile);
    for (int step = TILE_BOXES; step < all.steps; ++step) start_step(true), end_step();

    const int row = last.row + warp * WARP_ROWS + lane / 4;
    if constexpr (FORM == SPLIT) {
      store_scaled(sums, inv_freq, *last.product, row, last.column + lane % 4 * 2, all.columns);
    } else {
      const auto take = [&](int pair) { return float2{sums[2 * pair], sums[2 * pair + 1]}; };
      finish_pairs(inv_freq, row, last.product->positions, take, [&](int pair, float2 values) {
        asm volatile("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(finished[pair]) : "f"(values.y),
                                                                              "f"(values.x));
      });
    }
  }
#pragma unroll
  for (int box = 0; box < TILE_BOXES; ++box) send(box);
  wait_for_stores<0>();
}
#endif

template <Form FORM>
__global__ void __launch_bounds__(MULTIPLYING_WARPS * 32 + 128, 1)
    multiply_tiles(const __grid_constant__ TiledProducts all) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) char tile_memory[];
  const unsigned shared = __cvta_generic_to_shared(tile_memory);
  const int warp = __shfl_sync(WARP, threadIdx.x / 32, 0);
  if (threadIdx.x < STAGES) {
    init_barrier(shared + FULL_AT + 8 * threadIdx.x, 1);
    init_barrier(shared + EMPTY_AT + 8 * threadIdx.x, 2 * MULTIPLYING_WARPS);
  }
  sync_cluster();
  if (warp >= MULTIPLYING_WARPS) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (warp == MULTIPLYING_WARPS && is_chosen_lane()) fetch_tiles<FORM>(all, shared);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    multiply_fetched<FORM>(all, shared, warp);
  }
  // A block must outlive its partner's arrivals at its barriers.
  __syncwarp();
  sync_cluster();
#endif
}

inline bool fits_tiles(const torch::Tensor& x, long columns) {
  const long inner = x.size(-1);
  return on_hopper() && x.numel() >= MIN_TILED_ROWS * inner && inner && inner % 8 == 0 &&
         columns % 8 == 0;
}

// out = x @ weight.T. With `positions`, heads of 64 columns are rotated by the row's position.
struct Product {
  torch::Tensor x, weight, out;
  int positions = 0;
};

inline void multiply_in_tiles(const std::vector<Product>& products, torch::Tensor inv_freq = {}) {
  const auto& like = products[0].x;
  Form form = like.scalar_type() == torch::kFloat ? SPLIT : INNER_FIRST;
  for (const auto& each : products)
    if (form == INNER_FIRST && each.weight.stride(0) != 1) form = COLUMNS_FIRST;
  const auto operand = [&](const torch::Tensor& given, int low_term) {
    const auto rows = dense(given, like);
    return form == SPLIT ? split_terms(rows.flatten(0, -2), low_term)
                         : std::pair(rows, torch::Tensor());
  };

  TiledProducts all = {};
  if (inv_freq.defined()) all.inv_freq = (inv_freq = dense(inv_freq, like)).data_ptr();
  all.columns = products[0].weight.size(0);
  all.column_tiles = ceil_div(all.columns, TILE_COLUMNS);
  std::pair<torch::Tensor, torch::Tensor> x[3], weight[3];
  for (size_t i = 0; i < 3; ++i) {
    auto& tiled = all.each[i];
    tiled.first_tile = all.tiles;
    if (i >= products.size()) continue;
    const auto& given = products[i];
    TORCH_CHECK(given.x.size(-1) == given.weight.size(1), "a weight takes ", given.weight.size(1),
                " inputs, and gets ", given.x.size(-1));
    x[i] = i && given.x.is_same(products[i - 1].x) ? x[i - 1] : operand(given.x, 0);
    weight[i] = operand(form == INNER_FIRST ? given.weight.t() : given.weight, 1);
    tiled.x = boxes_of(x[i].first, TILE_ROWS), tiled.weight = boxes_of(weight[i].first, BOX);
    if (form != SPLIT) tiled.out = boxes_of(given.out, WARP_ROWS);
    tiled.rows = given.out.numel() / all.columns, tiled.positions = given.positions;
    tiled.wide_out = data<float>(given.out), tiled.row_stride = row_stride(given.out);
    tiled.row_scales = data<float>(x[i].second);
    tiled.column_scales = data<float>(weight[i].second);
    all.tiles += ceil_div(tiled.rows, 2 * TILE_ROWS) * all.column_tiles;
  }
  all.steps = std::max(ceil_div(x[0].first.size(-1), BOX), TILE_BOXES);

  const auto kernel = form == SPLIT         ? multiply_tiles<SPLIT>
                      : form == INNER_FIRST ? multiply_tiles<INNER_FIRST>
                                            : multiply_tiles<COLUMNS_FIRST>;
  const int pairs = std::min(all.tiles, device_attribute(cudaDevAttrMultiProcessorCount) / 2);
  cudaLaunchAttribute in_pairs = {cudaLaunchAttributeClusterDimension};
  in_pairs.val.clusterDim = {2, 1, 1};
  const int threads = MULTIPLYING_WARPS * 32 + 128, bytes = EMPTY_AT + 8 * STAGES;
  const cudaLaunchConfig_t launch = {dim3(2 * pairs), dim3(threads), bytes, stream(), &in_pairs, 1};
  C10_CUDA_CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
  C10_CUDA_CHECK(cudaLaunchKernelEx(&launch, kernel, all));
}
