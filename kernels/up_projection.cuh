// Keys and values from a latent in one launch, which both MLA operators use at large sizes.

__global__ void join_rows(const uint4* __restrict__ left, const uint4* __restrict__ right,
                          uint4* __restrict__ both, int width) {
  const long start = long(blockIdx.x) * width;
  for (int i = threadIdx.x; i < width; i += blockDim.x) {
    const uint4 first = left[start + i], second = right[start + i];
    both[2 * start + i] = first;
    both[2 * start + width + i] = second;
  }
}

// The result's last two dimensions are key or value, and the weights' columns.
torch::Tensor expand_latent(torch::Tensor latent, torch::Tensor w_up_k, torch::Tensor w_up_v) {
  TORCH_CHECK(w_up_k.sizes() == w_up_v.sizes(), "the two up-projections must have one shape");
  const auto keys = dense(w_up_k, latent).flatten(1), values = dense(w_up_v, latent).flatten(1);
  const long rank = keys.size(0), width = keys.size(1);
  TORCH_CHECK(width % 8 == 0, "the keys' width must be a multiple of 8, and is ", width);
  if (fits_tiles(latent, width)) {
    auto out = torch::empty({latent.size(0), latent.size(1), 2, width}, keys.options());
    multiply_in_tiles({{latent, keys.t(), out.select(2, 0)}, {latent, values.t(), out.select(2, 1)}});
    return out;
  }
  auto both = torch::empty({rank, 2 * width}, keys.options());
  join_rows<<<rank, 256, 0, stream()>>>(data<uint4>(keys), data<uint4>(values), data<uint4>(both),
                                        width * keys.element_size() / 16);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return apply_weight(latent, both.t()).unflatten(-1, {2, width});
}
