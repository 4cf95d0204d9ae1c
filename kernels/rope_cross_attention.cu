// Small sizes take three launches: the projections with RoPE, attention with dropout, and the
// output projection. Operands go from global memory straight into tensor-core fragments.
// Large sizes have only their rotation here, for heads that the tiled product cannot turn.

constexpr int HEAD_DIM = 32, TILE = 32, PROJECTING_WARPS = 8, ATTENDING_WARPS = 4;
constexpr int QUERIES = 16, KEYS = 32, MAX_SMALL_ROWS = 8192;

// A float as the sum of two TF32 numbers. The tensor core drops the low one's extra bits.
struct Halves {
  unsigned high, low;
};

__device__ __forceinline__ Halves halves(float value) {
  const unsigned high = (__float_as_uint(value) + 0x1000u) & 0xffffe000u;
  return {high, __float_as_uint(value - __uint_as_float(high))};
}

__device__ __forceinline__ void mma(float (&sums)[4], unsigned a0, unsigned a1, unsigned a2,
                                    unsigned a3, unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

// A 16 × 8 × 8 product with fp32's accuracy. Lane (g, t) gives two inner positions of rows g
// (`top`) and g + 8 (`bottom`) and of column g, and gets columns 2t and 2t + 1 of both rows. Which
// inner positions they are is free, as long as both sides agree, so loads can be wide.
__device__ __forceinline__ void multiply(float (&sums)[4], const float* top, const float* bottom,
                                         float column_0, float column_1) {
  const Halves a0 = halves(top[0]), a1 = halves(bottom[0]), a2 = halves(top[1]);
  const Halves a3 = halves(bottom[1]), b0 = halves(column_0), b1 = halves(column_1);
  mma(sums, a0.low, a1.low, a2.low, a3.low, b0.high, b1.high);
  mma(sums, a0.high, a1.high, a2.high, a3.high, b0.low, b1.low);
  mma(sums, a0.high, a1.high, a2.high, a3.high, b0.high, b1.high);
}

// A lane's eight of 32 values. The four lanes of a row read whole sectors in each load.
struct Fragment {
  float at[8];
};

__device__ __forceinline__ Fragment fragment(const float* row) {
  const int t = threadIdx.x % 4;
  const auto a = load<4>(row + 4 * t), b = load<4>(row + 16 + 4 * t);
  return {{a.at[0], a.at[1], a.at[2], a.at[3], b.at[0], b.at[1], b.at[2], b.at[3]}};
}

// Adds 16 rows times the transpose of 32 others, over 32 inner positions.
__device__ __forceinline__ void multiply_rows(float (&sums)[4][4], const Fragment& top,
                                              const Fragment& bottom, const Fragment (&other)[4]) {
#pragma unroll
  for (int k = 0; k < 8; k += 2)
#pragma unroll
    for (int n = 0; n < 4; ++n)
      multiply(sums[n], top.at + k, bottom.at + k, other[n].at[k], other[n].at[k + 1]);
}

struct Projection {
  const float *x, *weight;
  float* out;
  int rows;
  // The sequences' length where the result is rotated, and otherwise 0.
  int positions;
};

// A block makes 32 rows of one head, and its warps share out the inner dimension.
__global__ void __launch_bounds__(PROJECTING_WARPS * 32, 2)
project(Projection first, Projection second, Projection third, const float* __restrict__ inv_freq,
        int dim) {
  __shared__ __align__(16) float partial[PROJECTING_WARPS][TILE][TILE + 8];
  const Projection job = blockIdx.z == 0 ? first : blockIdx.z == 1 ? second : third;
  const int first_row = blockIdx.x * TILE, first_column = blockIdx.y * TILE;
  if (first_row >= job.rows) return;
  const int warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  const int pair = threadIdx.x % (TILE / 2);
  const float frequency = job.positions ? inv_freq[pair] : 0.0f;

  float sums[2][4][4] = {};
  for (int k = warp * 32; k < dim; k += PROJECTING_WARPS * 32) {
    Fragment rows[4], columns[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      rows[i] = fragment(job.x + min(first_row + 8 * i + g, job.rows - 1) * dim + k);
      columns[i] = fragment(job.weight + (first_column + 8 * i + g) * dim + k);
    }
    multiply_rows(sums[0], rows[0], rows[1], columns);
    multiply_rows(sums[1], rows[2], rows[3], columns);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i)
#pragma unroll
    for (int n = 0; n < 4; ++n)
      store<2>(&partial[warp][8 * i + g][8 * n + 2 * t],
               {{sums[i / 2][n][i % 2 * 2], sums[i / 2][n][i % 2 * 2 + 1]}});
  __syncthreads();

#pragma unroll
  for (int pass = 0; pass < 2; ++pass) {
    // A warp's two rows are two apart, which puts them on different banks.
    const int row = warp * 4 + threadIdx.x % 32 / 16 * 2 + pass;
    if (first_row + row >= job.rows) continue;
    float front = 0, back = 0, sine = 0, cosine = 1;
#pragma unroll
    for (int w = 0; w < PROJECTING_WARPS; ++w) {
      front += partial[w][row][pair];
      back += partial[w][row][pair + TILE / 2];
    }
    if (job.positions) sincosf((first_row + row) % job.positions * frequency, &sine, &cosine);
    float* out = job.out + (first_row + row) * dim + first_column + pair;
    out[0] = front * cosine - back * sine;
    out[TILE / 2] = back * cosine + front * sine;
  }
}

// Philox 4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
__device__ __forceinline__ Pack<unsigned, 4> philox(Pack<unsigned, 4> counter, uint64_t seed) {
  unsigned key_0 = unsigned(seed), key_1 = unsigned(seed >> 32);
#pragma unroll
  for (int round = 0; round < 10; ++round, key_0 += 0x9e3779b9u, key_1 += 0xbb67ae85u) {
    const uint64_t a = uint64_t(0xd2511f53u) * counter.at[0];
    const uint64_t b = uint64_t(0xcd9e8d57u) * counter.at[2];
    counter = {{unsigned(b >> 32) ^ counter.at[1] ^ key_0, unsigned(b),
                unsigned(a >> 32) ^ counter.at[3] ^ key_1, unsigned(a)}};
  }
  return counter;
}

struct Dropout {
  uint64_t seed;
  // A weight is dropped where its random word is below this.
  unsigned threshold;
  float gain;
};

// A block takes 16 queries of one head. Its warps share out the keys, and merge their softmaxes.
__global__ void __launch_bounds__(ATTENDING_WARPS * 32)
attend(const float* __restrict__ q, const float* __restrict__ k, const float* __restrict__ v,
       float* __restrict__ out, int queries, int keys, int dim, Dropout dropout) {
  __shared__ float mixes[ATTENDING_WARPS][QUERIES][HEAD_DIM + 1];
  __shared__ float peaks[ATTENDING_WARPS][QUERIES], totals[ATTENDING_WARPS][QUERIES];
  const int warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  const int first_query = blockIdx.x * QUERIES;
  const int query_start = blockIdx.z * queries * dim + blockIdx.y * HEAD_DIM;
  const int key_start = blockIdx.z * keys * dim + blockIdx.y * HEAD_DIM;
  const float scale = LOG2_E * rsqrtf(float(HEAD_DIM));

  const Fragment top = fragment(q + query_start + min(first_query + g, queries - 1) * dim);
  const Fragment bottom = fragment(q + query_start + min(first_query + g + 8, queries - 1) * dim);
  // Column c of mixed[j] is the output's column 4c + j.
  float mixed[4][4] = {}, peak[2] = {-INFINITY, -INFINITY}, total[2] = {};
  for (int first_key = warp * KEYS; first_key < keys; first_key += ATTENDING_WARPS * KEYS) {
    Fragment key_rows[4];
    Pack<float, 4> values[4][2];
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      key_rows[n] = fragment(k + key_start + min(first_key + 8 * n + g, keys - 1) * dim);
#pragma unroll
      for (int i = 0; i < 2; ++i)
        values[n][i] =
            load<4>(v + key_start + min(first_key + 8 * n + 2 * t + i, keys - 1) * dim + 4 * g);
    }
    float scores[4][4] = {};
    multiply_rows(scores, top, bottom, key_rows);

#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float new_peak = peak[half];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        float& score = scores[i / 2][2 * half + i % 2];
        if (first_key + i / 2 * 8 + 2 * t + i % 2 >= keys) score = -INFINITY;
        new_peak = fmaxf(new_peak, score);
      }
      new_peak = lanes_max<4>(new_peak);
      const float kept = fast_exp2((peak[half] - new_peak) * scale);
      peak[half] = new_peak;
      total[half] *= kept;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        float& score = scores[i / 2][2 * half + i % 2];
        total[half] += score = fast_exp2((score - new_peak) * scale);
        mixed[i / 2][2 * half + i % 2] *= kept;
      }
    }
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      if (dropout.threshold) {
        const auto words = philox(
            {{unsigned(first_key + 8 * n + 2 * t), unsigned(first_query + g), blockIdx.y, blockIdx.z}},
            dropout.seed);
#pragma unroll
        for (int i = 0; i < 4; ++i) scores[n][i] *= words.at[i] >= dropout.threshold;
      }
#pragma unroll
      for (int j = 0; j < 4; ++j)
        multiply(mixed[j], scores[n], scores[n] + 2, values[n][0].at[j], values[n][1].at[j]);
    }
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float sum = lanes_sum<4>(total[half]);
    if (t == 0) peaks[warp][g + 8 * half] = peak[half], totals[warp][g + 8 * half] = sum;
#pragma unroll
    for (int i = 0; i < 8; ++i)
      mixes[warp][g + 8 * half][8 * t + i] = mixed[i % 4][2 * half + i / 4];
  }
  __syncthreads();

#pragma unroll
  for (int pass = 0; pass < QUERIES / ATTENDING_WARPS; ++pass) {
    const int query = pass * ATTENDING_WARPS + warp, column = threadIdx.x % 32;
    float highest = -INFINITY, sum = 0, result = 0;
#pragma unroll
    for (int w = 0; w < ATTENDING_WARPS; ++w) highest = fmaxf(highest, peaks[w][query]);
#pragma unroll
    for (int w = 0; w < ATTENDING_WARPS; ++w) {
      const float share = fast_exp2((peaks[w][query] - highest) * scale);
      sum += share * totals[w][query];
      result += share * mixes[w][query][column];
    }
    if (first_query + query < queries)
      out[query_start + (first_query + query) * dim + column] =
          __fdividef(result * dropout.gain, sum);
  }
}

inline torch::Tensor small_attention(torch::Tensor x_query, torch::Tensor x_kv,
                                     std::vector<torch::Tensor> weights, torch::Tensor inv_freq,
                                     double dropout_p) {
  const long batch = x_query.size(0), queries = x_query.size(1), keys = x_kv.size(1), dim = x_kv.size(2);
  const long longest = batch * std::max(queries, keys);
  x_query = dense(x_query, x_query), x_kv = dense(x_kv, x_query);
  inv_freq = dense(inv_freq, x_query);
  for (auto& weight : weights) weight = dense(weight, x_query);
  auto out = torch::empty(x_query.sizes(), x_query.options());
  const auto scratch = torch::empty({2 * (x_query.numel() + x_kv.numel())}, x_query.options());
  float *q = data<float>(scratch), *mixed = q + x_query.numel();
  float *k = mixed + x_query.numel(), *v = k + x_kv.numel();
  Dropout dropout = {0, 0, 1};
  if (dropout_p > 0) {
    dropout = {uint64_t(at::randint(INT64_MAX, {1}, at::kLong).item<int64_t>()),
               unsigned(dropout_p * UINT_MAX), dropout_p < 1 ? float(1 / (1 - dropout_p)) : 0.0f};
  }

  const int heads = dim / HEAD_DIM, query_rows = batch * queries, key_rows = batch * keys;
  const Projection to_q = {data<float>(x_query), data<float>(weights[0]), q, query_rows, int(queries)};
  const Projection to_k = {data<float>(x_kv), data<float>(weights[1]), k, key_rows, int(keys)};
  const Projection to_v = {data<float>(x_kv), data<float>(weights[2]), v, key_rows, 0};
  const Projection to_out = {mixed, data<float>(weights[3]), data<float>(out), query_rows, 0};
  project<<<dim3(ceil_div(longest, TILE), heads, 3), PROJECTING_WARPS * 32, 0, stream()>>>(
      to_k, to_v, to_q, data<float>(inv_freq), dim);
  attend<<<dim3(ceil_div(queries, QUERIES), heads, batch), ATTENDING_WARPS * 32, 0, stream()>>>(
      q, k, v, mixed, queries, keys, dim, dropout);
  project<<<dim3(ceil_div(query_rows, TILE), heads), PROJECTING_WARPS * 32, 0, stream()>>>(
      to_out, to_out, to_out, nullptr, dim);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

// A block takes one position of every sequence and head, so that each angle is worked out once.
template <class T>
__global__ void rotate_positions(T* __restrict__ x, const T* __restrict__ inv_freq, int batch,
                                 int dim, int pairs) {
  constexpr int N = 16 / sizeof(T);
  __shared__ __align__(16) float sines[128], cosines[128];
  if (threadIdx.x < pairs)
    sincosf(blockIdx.x * widen(inv_freq[threadIdx.x]), sines + threadIdx.x, cosines + threadIdx.x);
  __syncthreads();
  for (int i = threadIdx.x * N; i < batch * dim / 2; i += blockDim.x * N) {
    const int sequence = i / (dim / 2), head = i % (dim / 2) / pairs, pair = i % pairs;
    T* at = x + (long(sequence) * gridDim.x + blockIdx.x) * dim + 2 * head * pairs + pair;
    auto front = load<N>(at), back = load<N>(at + pairs);
    const auto sine = load<N>(sines + pair), cosine = load<N>(cosines + pair);
#pragma unroll
    for (int j = 0; j < N; ++j) {
      const float a = widen(front.at[j]), b = widen(back.at[j]);
      put(front.at[j], a * cosine.at[j] - b * sine.at[j]);
      put(back.at[j], b * cosine.at[j] + a * sine.at[j]);
    }
    store(at, front);
    store(at + pairs, back);
  }
}

template <class T> void rotate(const torch::Tensor& x, const torch::Tensor& inv_freq) {
  rotate_positions<T><<<x.size(1), 256, 0, stream()>>>(data<T>(x), data<T>(inv_freq), x.size(0),
                                                       x.size(2), inv_freq.numel());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}

inline torch::Tensor large_attention(const torch::Tensor& x_query, const torch::Tensor& x_kv,
                                     const std::vector<torch::Tensor>& weights,
                                     const torch::Tensor& inv_freq, double dropout_p) {
  const long head_dim = 2 * inv_freq.numel();
  TORCH_CHECK(head_dim % 16 == 0 && head_dim <= 256,
              "the head size must be a multiple of 16 up to 256, and is ", head_dim);
  torch::Tensor q, k, v;
  if (head_dim == BOX && fits_tiles(x_kv, x_kv.size(2))) {
    q = torch::empty(x_query.sizes(), x_query.options());
    k = torch::empty(x_kv.sizes(), q.options()), v = torch::empty(x_kv.sizes(), q.options());
    multiply_in_tiles({{x_kv, weights[2], v},
                       {x_kv, weights[1], k, int(k.size(1))},
                       {x_query, weights[0], q, int(q.size(1))}},
                      inv_freq);
  } else {
    q = apply_weight(x_query, weights[0]);
    k = apply_weight(x_kv, weights[1]), v = apply_weight(x_kv, weights[2]);
    const auto turn = q.scalar_type() == torch::kFloat ? rotate<float> : rotate<__nv_bfloat16>;
    for (const auto& each : {q, k}) turn(each, dense(inv_freq, q));
  }
  const auto heads = [&](const torch::Tensor& each) { return each.unflatten(2, {-1, head_dim}); };
  return apply_weight(attend_to_heads(heads(q), heads(k), heads(v), false, dropout_p).flatten(2),
                      weights[3]);
}

torch::Tensor cross_attention(torch::Tensor x_query, torch::Tensor x_kv,
                              std::vector<torch::Tensor> weights, torch::Tensor inv_freq,
                              double dropout_p) {
  const long dim = weights[0].size(0);
  TORCH_CHECK(x_query.dim() == 3 && x_kv.dim() == 3 && x_query.size(0) == x_kv.size(0) &&
                  x_query.size(2) == dim && x_kv.size(2) == dim,
              "expected [batch, queries, ", dim, "] and [batch, keys, ", dim, "]");
  if (x_query.scalar_type() == torch::kFloat && inv_freq.numel() == HEAD_DIM / 2 && dim <= 1024 &&
      x_query.size(0) * std::max(x_query.size(1), x_kv.size(1)) <= MAX_SMALL_ROWS)
    return small_attention(x_query, x_kv, weights, inv_freq, dropout_p);
  return large_attention(x_query, x_kv, weights, inv_freq, dropout_p);
}
