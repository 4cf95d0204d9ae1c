// A decoder layer, but for its attention.

// Queries, keys and values, as [batch, heads, tokens, head_dim].
std::tuple<Tensor, Tensor, Tensor> before_attention(Tensor x, Tensor gain, double epsilon, Tensor w_q,
                                                    Tensor w_k, Tensor w_v, Tensor cosines,
                                                    Tensor sines) {
  TORCH_CHECK(x.dim() == 3, "expected [batch, tokens, width], and got ", x.sizes());
  auto heads = products<3>(rms_norm(x, gain, epsilon), {w_q, w_k, w_v});
  for (auto& each : heads) each = each.view({x.size(0), x.size(1), -1, cosines.size(-1)}).transpose(1, 2);
  return {rotated(heads[0], cosines, sines), rotated(heads[1], cosines, sines), heads[2]};
}

// `mixed` is what attention gave, as [batch, tokens, heads, head_dim].
Tensor after_attention(Tensor x, Tensor mixed, Tensor w_out, Tensor gain, double epsilon,
                       Tensor w_gate, Tensor w_up, Tensor w_down) {
  const auto sum = products<1>(mixed.flatten(2), {w_out})[0].add_(x);
  return gated_mlp(rms_norm(sum, gain, epsilon), w_gate, w_up, w_down).add_(sum);
}
