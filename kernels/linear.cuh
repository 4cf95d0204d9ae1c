// A product with a weight at any size: in our tiles where they fit, and otherwise in cuBLAS.

__global__ void apply_scales(float* __restrict__ product, const float* __restrict__ row_scales,
                             const float* __restrict__ column_scales, int columns) {
  const float row_scale = row_scales[blockIdx.x];
  float* row = product + long(blockIdx.x) * columns;
  for (int column = threadIdx.x * 4; column < columns; column += blockDim.x * 4) {
    auto values = load<4>(row + column);
    const auto scales = load<4>(column_scales + column);
#pragma unroll
    for (int i = 0; i < 4; ++i) values.at[i] = values.at[i] * row_scale * scales.at[i];
    store(row + column, values);
  }
}

// As torch.nn.functional.linear.
torch::Tensor apply_weight(torch::Tensor x, torch::Tensor weight) {
  const long columns = weight.size(0);
  const auto outer_sizes = x.sizes().slice(0, x.dim() - 1);
  if (fits_tiles(x, columns)) {
    auto out = torch::empty({x.numel() / x.size(-1), columns}, x.options());
    multiply_in_tiles({{x, weight, out}});
    return out.unflatten(0, outer_sizes);
  }
  if (x.scalar_type() != torch::kFloat) return at::linear(dense(x, x), weight);
  TORCH_CHECK(columns % 4 == 0, "a product's width must be a multiple of 4, and is ", columns);
  const auto [product, row_scales, column_scales] = unscaled_product(x, weight);
  apply_scales<<<product.size(0), std::min(ceil_div(columns, 128), 8) * 32, 0, stream()>>>(
      data<float>(product), data<float>(row_scales), data<float>(column_scales), columns);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return product.unflatten(0, outer_sizes);
}
