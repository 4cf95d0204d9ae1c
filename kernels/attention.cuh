// Attention at any size: ours in fp32 on Hopper, and otherwise SDPA's.

// All are [batch, tokens, heads, head_dim]. Keys and values are as our products leave them.
inline torch::Tensor attend_to_heads(const torch::Tensor& q, const torch::Tensor& k,
                                     const torch::Tensor& v, bool causal, double dropout_p = 0) {
  const long head_dim = q.size(3), most_blocks = 65535;
  if (q.scalar_type() == torch::kFloat && on_hopper() && !dropout_p && head_dim % 8 == 0 &&
      head_dim <= 2 * BOX && q.size(0) <= most_blocks &&
      std::max(q.size(1), k.size(1)) <= most_blocks * BOX)
    return (head_dim > BOX ? attend_split<2> : attend_split<1>)({dense(q, k), k, v}, causal);
  return at::scaled_dot_product_attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2),
                                          {}, dropout_p, causal)
      .transpose(1, 2);
}
