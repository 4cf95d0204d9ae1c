// Up to three large products in one launch on Hopper, with RoPE on the way out.

constexpr int MIN_TILED_ROWS = 1024;

struct TiledProduct {
  CUtensorMap x, weight, out;
  TileGrid grid;
  int first_tile, rows;
  int positions;  // Rows to a sequence, or 0 where nothing is rotated.
  // For SPLIT, in place of `out`.
  float* wide_out;
  const float *row_scales, *column_scales;
  long row_stride;
};

// The products share their inner size and their width.
struct TiledProducts {
  TiledProduct each[3];
  const void* inv_freq;
  int tiles, columns, steps;
};

template <Form GIVEN> struct ProductsIn : TiledProducts {
  static constexpr Form FORM = GIVEN;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
struct Place {
  const TiledProduct* product;
  int row, column;
};

__device__ __forceinline__ Place place_of(const TiledProducts& all, int tile) {
  const auto* product =
      all.each + (tile >= all.each[1].first_tile) + (tile >= all.each[2].first_tile);
  const Corner corner = corner_of(product->grid, tile - product->first_tile);
  return {product, corner.row, corner.across * TILE_COLUMNS};
}

__device__ __forceinline__ Operands operands_of(const TiledProducts& all, int tile) {
  const auto [product, row, column] = place_of(all, tile);
  return {&product->x, {&product->weight, &product->weight}, row, {column, column + 2 * BOX}};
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

template <Form FORM> struct Epilogue<ProductsIn<FORM>> {
  using T = std::conditional_t<FORM == SPLIT, float, __nv_bfloat16>;
  FinishedRows finished;
  const TiledProduct* product;
  Pack<T, 2> inv_freq[4];

  __device__ __forceinline__ void send(int step) {
    if (FORM != SPLIT) finished.send(step);
  }

  __device__ __forceinline__ void begin(const TiledProducts& all, int tile, int warp_row) {
    const Place at = place_of(all, tile);
    product = at.product;
    finished.out = &product->out, finished.row = at.row + warp_row, finished.column = at.column;
    const T* frequencies = static_cast<const T*>(all.inv_freq) + threadIdx.x % 4 * 2;
#pragma unroll
    for (int i = 0; i < 4; ++i) inv_freq[i] = load_if<2>(all.inv_freq, frequencies + 8 * i);
  }

  __device__ __forceinline__ void finish(const TiledProducts& all, const float (&sums)[128]) {
    const int lane = threadIdx.x % 32, row = finished.row + lane / 4;
    if constexpr (FORM == SPLIT) {
      store_scaled(sums, inv_freq, *product, row, finished.column + lane % 4 * 2, all.columns);
    } else {
      const auto take = [&](int pair) { return float2{sums[2 * pair], sums[2 * pair + 1]}; };
      finish_pairs(inv_freq, row, product->positions, take, [&](int pair, float2 values) {
        finished.pairs[pair] = bf16_pair(values.x, values.y);
      });
    }
  }
};
#endif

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
    tiled.grid = tile_grid(tiled.rows, ceil_div(all.columns, TILE_COLUMNS));
    all.tiles += tiled.grid.down * tiled.grid.across;
  }
  all.steps = steps_for(x[0].first.size(-1));

  if (form == SPLIT) launch_tiles(ProductsIn<SPLIT>{all});
  else if (form == INNER_FIRST) launch_tiles(ProductsIn<INNER_FIRST>{all});
  else launch_tiles(ProductsIn<COLUMNS_FIRST>{all});
}
