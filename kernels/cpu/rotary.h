// The rotary embedding, a token at a time.

template <class T>
VECTORISED void rotate_token(const T* x, const T* cosines, const T* sines, T* __restrict__ out,
                             long heads, long half) {
  for (long head = 0; head < heads; ++head, x += 2 * half, out += 2 * half)
    for (long i = 0, j = half; i < half; ++i, ++j) {
      put(out[i], widen(x[i]) * widen(cosines[i]) - widen(x[j]) * widen(sines[i]));
      put(out[j], widen(x[j]) * widen(cosines[j]) + widen(x[i]) * widen(sines[j]));
    }
}

// `x` and the result are [batch, heads, tokens, head_dim].
inline Tensor rotated(Tensor x, Tensor cosines, Tensor sines) {
  TORCH_CHECK(x.dim() == 4 && cosines.dim() == 3 && cosines.sizes() == sines.sizes() &&
                  cosines.sizes().slice(1) == x.sizes().slice(2) && x.size(3) % 2 == 0 &&
                  (cosines.size(0) == 1 || cosines.size(0) == x.size(0)),
              "cannot rotate ", x.sizes(), " by cosines and sines of ", cosines.sizes());
  x = dense(x.transpose(1, 2), x), cosines = dense(cosines, x), sines = dense(sines, x);
  const long tokens = x.size(0) * x.size(1), heads = x.size(2), head_dim = x.size(3);
  auto out = torch::empty(x.sizes(), x.options());
  with_type_of(x, [&](auto type) {
    using T = decltype(type);
#pragma omp parallel for if (x.numel() > SHARED_WORK)
    for (long token = 0; token < tokens; ++token) {
      const long start = token * heads * head_dim, angle = token * head_dim % cosines.numel();
      rotate_token(data<T>(x) + start, data<T>(cosines) + angle, data<T>(sines) + angle,
                   data<T>(out) + start, heads, head_dim / 2);
    }
  });
  return out.transpose(1, 2);
}

std::tuple<Tensor, Tensor> rotate(Tensor q, Tensor k, Tensor cosines, Tensor sines) {
  return {rotated(q, cosines, sines), rotated(k, cosines, sines)};
}
