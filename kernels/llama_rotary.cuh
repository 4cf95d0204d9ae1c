// The rotary embedding of queries and keys in one launch. The candidate sets ROTARY_THREADS.

// Rows of cosines and sines: one for each token of the batch, or of one sequence that all share.
struct Angles {
  const bf16 *cosines, *sines;
  int rows;
};

// A block takes a token. A thread takes eight columns of a head's first half, and their partners.
__global__ void rotate_heads(const bf16* __restrict__ q, const bf16* __restrict__ k,
                             bf16* __restrict__ new_q, bf16* __restrict__ new_k, Angles angles,
                             int q_heads, int k_heads, int head_dim) {
  const int half = head_dim / 2, packs = half / 8;
  for (int item = threadIdx.x; item < (q_heads + k_heads) * packs; item += blockDim.x) {
    const int head = item / packs, column = item % packs * 8;
    const bool is_q = head < q_heads;
    const long token = blockIdx.x, angle = token % angles.rows * head_dim + column;
    const long at = (is_q ? token * q_heads + head : token * k_heads + head - q_heads) * head_dim + column;
    Pack<bf16, 8> given[2];
#pragma unroll
    for (int side = 0; side < 2; ++side) given[side] = load<8>((is_q ? q : k) + at + side * half);
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const auto cosines = load<8>(angles.cosines + angle + side * half);
      const auto sines = load<8>(angles.sines + angle + side * half);
      Pack<bf16, 8> result;
#pragma unroll
      for (int i = 0; i < 8; ++i)
        result.at[i] = __hfma(given[side].at[i], cosines.at[i],
                              __hmul(side ? given[0].at[i] : __hneg(given[1].at[i]), sines.at[i]));
      store((is_q ? new_q : new_k) + at + side * half, result);
    }
  }
}

// The result points into `cosines` and `sines`, which it makes dense.
inline Angles angles_of(torch::Tensor& cosines, torch::Tensor& sines, long batch, long tokens) {
  TORCH_CHECK(cosines.dim() == 3 && cosines.sizes() == sines.sizes() && cosines.size(1) == tokens &&
                  (cosines.size(0) == 1 || cosines.size(0) == batch) && cosines.size(2) % 16 == 0,
              "expected cosines and sines of [1 or ", batch, ", ", tokens,
              ", a multiple of 16], and got ", cosines.sizes(), " and ", sines.sizes());
  cosines = dense_bf16(cosines), sines = dense_bf16(sines);
  return {data<bf16>(cosines), data<bf16>(sines), int(cosines.size(0) * tokens)};
}

// Queries and keys are [batch, heads, tokens, head_dim].
std::tuple<torch::Tensor, torch::Tensor> rotate(torch::Tensor q, torch::Tensor k,
                                                torch::Tensor cosines, torch::Tensor sines) {
  const c10::cuda::CUDAGuard on_device(q.device());
  TORCH_CHECK(q.dim() == 4 && k.dim() == 4 && q.size(0) == k.size(0) && q.size(2) == k.size(2) &&
                  q.size(3) == cosines.size(-1) && k.size(3) == q.size(3),
              "expected queries and keys of [batch, heads, tokens, ", cosines.size(-1), "]");
  const Angles angles = angles_of(cosines, sines, q.size(0), q.size(2));
  q = dense_bf16(q.transpose(1, 2)), k = dense_bf16(k.transpose(1, 2));
  auto new_q = torch::empty(q.sizes(), q.options()), new_k = torch::empty(k.sizes(), k.options());
  rotate_heads<<<q.size(0) * q.size(1), ROTARY_THREADS, 0, stream()>>>(
      data<bf16>(q), data<bf16>(k), data<bf16>(new_q), data<bf16>(new_k), angles, q.size(2),
      k.size(2), q.size(3));
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return {new_q.transpose(1, 2), new_k.transpose(1, 2)};
}
