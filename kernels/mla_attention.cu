// At small sizes keys and values are never made. A warp takes one query of one head into the
// latent space, attends to the latents themselves, and expands the result.

// With these known, nearly every load has its offset in the instruction.
constexpr int RANK = 24, MAX_TOKENS = 128;

// A lane stands in turn for a rank, a key, a rank again, and a column of the output.
template <int HEAD_DIM>
__global__ void __launch_bounds__(32, 1)
attend_to_latents(const float* __restrict__ q, const float* __restrict__ latents,
                  const float* __restrict__ w_up_k, const float* __restrict__ w_up_v,
                  float* __restrict__ out) {
  const int lane = threadIdx.x, rank = min(lane, RANK - 1), token = blockIdx.x;
  const int kv_width = gridDim.y * HEAD_DIM, head_start = blockIdx.y * HEAD_DIM;
  const int query_start = (blockIdx.z * gridDim.x + token) * kv_width + head_start;
  latents += blockIdx.z * gridDim.x * RANK;

  // Every load is asked for before the first use, so that the kernel waits for memory once.
  Pack<float, RANK> of_key;
  float value_weights[RANK], of_rank[32];
  const auto load_latents = [&](int first_key) {
    of_key = load<RANK>(latents + min(first_key + lane, token) * RANK);
    const float* column = latents + first_key * RANK + rank;
#pragma unroll
    for (int key = 0; key < 32; ++key)
      of_rank[key] = key <= token - first_key ? column[key * RANK] : 0.0f;
  };
  const auto query = load<HEAD_DIM>(q + query_start);
  const auto key_weights = load<HEAD_DIM>(w_up_k + rank * kv_width + head_start);
  load_latents(0);
#pragma unroll
  for (int r = 0; r < RANK; ++r)
    value_weights[r] = w_up_v[r * kv_width + head_start + lane % HEAD_DIM];

  float latent_query = 0;
#pragma unroll
  for (int d = 0; d < HEAD_DIM; ++d) latent_query += query.at[d] * key_weights.at[d];
  latent_query *= LOG2_E * rsqrtf(float(HEAD_DIM));

  float peak = -INFINITY, total = 0, context = 0;
  for (int first_key = 0;; load_latents(first_key)) {
    float score = 0;
#pragma unroll
    for (int r = 0; r < RANK; ++r) score += __shfl_sync(WARP, latent_query, r) * of_key.at[r];
    if (first_key + lane > token) score = -INFINITY;
    const float new_peak = fmaxf(peak, lanes_max<32>(score));
    const float kept = fast_exp2(peak - new_peak), weight = fast_exp2(score - new_peak);
    peak = new_peak;
    total = total * kept + lanes_sum<32>(weight);
    context *= kept;
#pragma unroll
    for (int key = 0; key < 32; ++key) context += __shfl_sync(WARP, weight, key) * of_rank[key];
    if ((first_key += 32) > token) break;
  }

  float result = 0;
#pragma unroll
  for (int r = 0; r < RANK; ++r) result += __shfl_sync(WARP, context, r) * value_weights[r];
  if (lane < HEAD_DIM) out[query_start + lane] = __fdividef(result, total);
}

torch::Tensor mla_attention(torch::Tensor q, torch::Tensor kv_latent, torch::Tensor w_up_k,
                            torch::Tensor w_up_v) {
  TORCH_CHECK(q.dim() == 4 && kv_latent.dim() == 3 && w_up_k.sizes() == w_up_v.sizes() &&
                  kv_latent.sizes().slice(0, 2) == q.sizes().slice(0, 2) && w_up_k.dim() == 3 &&
                  w_up_k.size(0) == kv_latent.size(2) &&
                  w_up_k.sizes().slice(1) == q.sizes().slice(2),
              "expected [batch, tokens, heads, head_dim], [batch, tokens, rank] and twice "
              "[rank, heads, head_dim]");
  const long batch = q.size(0), tokens = q.size(1), heads = q.size(2), head_dim = q.size(3);
  if (q.scalar_type() != torch::kFloat || tokens > MAX_TOKENS || batch * heads > 1024 ||
      kv_latent.size(2) != RANK || (head_dim != 8 && head_dim != 16)) {
    const auto both = expand_latent(kv_latent, w_up_k, w_up_v).view({batch, tokens, 2, heads, head_dim});
    return attend_to_heads(q, both.select(2, 0), both.select(2, 1), true);
  }

  const auto queries = dense(q, q), latents = dense(kv_latent, q);
  const auto up_k = dense(w_up_k, q), up_v = dense(w_up_v, q);
  auto out = torch::empty(q.sizes(), q.options());
  const auto kernel = head_dim == 8 ? attend_to_latents<8> : attend_to_latents<16>;
  kernel<<<dim3(tokens, heads, batch), 32, 0, stream()>>>(
      data<float>(queries), data<float>(latents), data<float>(up_k), data<float>(up_v),
      data<float>(out));
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}
