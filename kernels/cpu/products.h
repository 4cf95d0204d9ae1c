// Products with a weight that is read in place, once for each band of rows. The candidate sets
// TILE_ROWS and TILE_COLUMNS, the sums that are kept in registers.
//
// A step takes 16 of the inner size. Two bf16 weights share a word, so a shift gives the eight even
// ones as floats and a mask the eight odd ones. The rows are widened into that order beforehand.

constexpr long STEP = 16, BAND_ROWS = 16 * TILE_ROWS;

template <class T> VECTORISED void widen_steps(const T* from, float* __restrict__ to, long count) {
  for (long start = 0; start < count; start += STEP)
    for (int i = 0; i < STEP; ++i)
      to[start + i] = widen(from[start + (sizeof(T) == 2 ? i % 8 * 2 + i / 8 : i)]);
}

template <int ROWS, int COLUMNS, class T>
VECTORISED void multiply_tile(const float* x, const T* weight, T* out, long inner, long width) {
  Lanes sums[ROWS][COLUMNS] = {};
  for (long start = 0; start < inner; start += STEP) {
    // With few rows, memory sets the pace. The next tile's weights follow this one's.
    if constexpr (ROWS < TILE_ROWS)
      for (size_t byte = 0; byte < COLUMNS * STEP * sizeof(T); byte += 64)
        __builtin_prefetch(reinterpret_cast<const char*>(weight + COLUMNS * (inner + start)) + byte);
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half) {
      Lanes weights[COLUMNS];
#pragma GCC unroll 8
      for (int column = 0; column < COLUMNS; ++column) {
        const T* from = weight + column * inner + start;
        if constexpr (sizeof(T) == 4) weights[column] = *(const Lanes*)(from + 8 * half);
        else weights[column] = Lanes(half ? *(const Words*)from & 0xffff0000u : *(const Words*)from << 16);
      }
#pragma GCC unroll 8
      for (int row = 0; row < ROWS; ++row) {
        Lanes values = *(const Lanes*)(x + row * inner + start + 8 * half);
#ifdef __x86_64__
        // Otherwise g++ loads them again for each column.
        asm("" : "+x"(values) :: "memory");
#endif
#pragma GCC unroll 8
        for (int column = 0; column < COLUMNS; ++column) sums[row][column] += values * weights[column];
      }
    }
  }
#pragma GCC unroll 8
  for (int row = 0; row < ROWS; ++row)
#pragma GCC unroll 8
    for (int column = 0; column < COLUMNS; ++column) {
      Lanes sum = sums[row][column];
      sum += __builtin_shuffle(sum, Words{4, 5, 6, 7, 0, 1, 2, 3});
      sum += __builtin_shuffle(sum, Words{2, 3, 0, 1, 6, 7, 4, 5});
      put(out[row * width + column], sum[0] + sum[1]);
    }
}

// The rows that are left over get a lower tile.
template <int ROWS, int COLUMNS, class T>
void multiply_rows(const float* x, const T* weight, T* out, long rows, long inner, long width) {
  for (; rows >= ROWS; rows -= ROWS, x += ROWS * inner, out += ROWS * width)
    multiply_tile<ROWS, COLUMNS>(x, weight, out, inner, width);
  if constexpr (ROWS > 1) multiply_rows<ROWS - 1, COLUMNS>(x, weight, out, rows, inner, width);
}

// Every thread of a parallel region must call it.
template <class T>
void multiply_shared(const float* x, const T* weight, T* out, long rows, long inner, long width) {
  for (long top = 0; top < rows; top += BAND_ROWS, x += BAND_ROWS * inner, out += BAND_ROWS * width) {
    const long height = std::min(BAND_ROWS, rows - top);
#pragma omp for schedule(guided, 16) nowait
    for (long left = 0; left < width; left += TILE_COLUMNS) {
      if (left + TILE_COLUMNS <= width)
        multiply_rows<TILE_ROWS, TILE_COLUMNS>(x, weight + left * inner, out + left, height, inner, width);
      else
        for (long column = left; column < width; ++column)
          multiply_rows<TILE_ROWS, 1>(x, weight + column * inner, out + column, height, inner, width);
    }
  }
}

// x @ weight.T for each weight.
template <size_t N> std::array<Tensor, N> products(Tensor x, std::array<Tensor, N> weights) {
  x = dense(x, x);
  const long inner = x.size(-1), rows = x.numel() / inner;
  TORCH_CHECK(inner % STEP == 0, "a product's inner size must be a multiple of 16, and is ", inner);
  std::array<Tensor, N> outs;
  auto shape = x.sizes().vec();
  for (size_t i = 0; i < N; ++i) {
    TORCH_CHECK(weights[i].dim() == 2 && weights[i].size(1) == inner, "a weight of ",
                weights[i].sizes(), " cannot take ", inner, " inputs");
    weights[i] = dense(weights[i], x);
    shape.back() = weights[i].size(0);
    outs[i] = torch::empty(shape, x.options());
  }
  const auto wide = torch::empty({rows, inner}, x.options().dtype(torch::kFloat));
  with_type_of(x, [&](auto type) {
    using T = decltype(type);
    widen_steps(data<T>(x), data<float>(wide), rows * inner);
#pragma omp parallel
    for (size_t i = 0; i < N; ++i)
      multiply_shared(data<float>(wide), data<T>(weights[i]), data<T>(outs[i]), rows, inner,
                      weights[i].size(0));
  });
  return outs;
}

Tensor linear(Tensor x, Tensor weight) { return products<1>(x, {weight})[0]; }

Tensor gated_mlp(Tensor x, Tensor w_gate, Tensor w_up, Tensor w_down) {
  auto [gate, up] = products<2>(x, {w_gate, w_up});
  return products<1>(at::silu_(gate).mul_(up), {w_down})[0];
}
