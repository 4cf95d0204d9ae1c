// RMSNorm, a row at a time.

template <class T>
VECTORISED void normalize_row(const T* x, const T* gain, T* out, long width, float epsilon) {
  float total = 0;
#pragma omp simd reduction(+ : total)
  for (long i = 0; i < width; ++i) total += widen(x[i]) * widen(x[i]);
  const float scale = 1 / std::sqrt(total / width + epsilon);
  for (long i = 0; i < width; ++i) {
    T unit;
    put(unit, widen(x[i]) * scale);
    put(out[i], widen(unit) * widen(gain[i]));
  }
}

Tensor rms_norm(Tensor x, Tensor gain, double epsilon) {
  x = dense(x, x), gain = dense(gain, x);
  const long width = x.size(-1), count = x.numel();
  TORCH_CHECK(gain.numel() == width, "expected ", width, " gains, and got ", gain.sizes());
  auto out = torch::empty(x.sizes(), x.options());
  with_type_of(x, [&](auto type) {
    using T = decltype(type);
#pragma omp parallel for if (count > SHARED_WORK)
    for (long start = 0; start < count; start += width)
      normalize_row(data<T>(x) + start, data<T>(gain), data<T>(out) + start, width, epsilon);
  });
  return out;
}
