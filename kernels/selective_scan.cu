// One pass over time, with the state in registers. Each update needs an exponential, so the
// special-function units set the pace. Four warps do nothing else, while others feed them through
// shared memory and write their results. The candidate sets STEPS, FEEDERS and RESIDENT_BLOCKS.

constexpr int CHANNELS = 32, STATES = 16;
constexpr int QUADS = STATES / 4, SCANNERS = CHANNELS * QUADS;
constexpr int FED_STEPS = STEPS / (FEEDERS / 32);

struct Stage {
  Pack<float, 2> step_and_drive[STEPS][CHANNELS];
  alignas(16) float write_and_read[STEPS][2 * STATES];
  // Four steps' outputs from four states. The padding keeps the scanners' stores off one bank.
  Pack<float, 4> outputs[STEPS / 4][QUADS][CHANNELS + 2];
};

template <class T> struct Layer {
  const T *x, *a_log, *bias, *skip;
  // Each token's step sizes, B and C, in that order.
  const float *projected, *row_scales, *column_scales;
  T* y;
  int length, width, states;
};

__device__ __forceinline__ float softplus(float value) {
  const float tail = fast_exp2(-fabsf(value) * LOG2_E);
  // The fast logarithm has no relative accuracy near 1.
  const float series = tail * (1 + tail * (-0.5f + tail * (1 / 3.0f - tail * 0.25f)));
  return fmaxf(value, 0.0f) + (tail < 0.03f ? series : __logf(1 + tail));
}

__device__ __forceinline__ void end_of_stage() {
  asm volatile("bar.sync 1, %0;" ::"n"(SCANNERS + FEEDERS) : "memory");
}

// A thread holds four states of one channel.
template <class T> __device__ void scan_stages(const Layer<T>& layer, Stage* stages, int count) {
  const int channel = threadIdx.x / QUADS, quad = threadIdx.x % QUADS;
  const int column = min(int(blockIdx.x) * CHANNELS + channel, layer.width - 1);
  float rate[4], state[4] = {};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int n = min(quad * 4 + i, layer.states - 1);
    rate[i] = -expf(widen(layer.a_log[column * layer.states + n])) * LOG2_E;
  }
  end_of_stage();
  for (int number = 0; number < count; ++number) {
    Stage& stage = stages[number % 2];
    // A store in the loop would keep the later loads from starting early.
    Pack<float, 4> outputs[STEPS / 4] = {};
#pragma unroll
    for (int t = 0; t < STEPS; ++t) {
      const auto input = stage.step_and_drive[t][channel];
      const auto write = load<4>(&stage.write_and_read[t][quad * 4]);
      const auto read = load<4>(&stage.write_and_read[t][STATES + quad * 4]);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        state[i] = fmaf(fast_exp2(input.at[0] * rate[i]), state[i], input.at[1] * write.at[i]);
        outputs[t / 4].at[t % 4] += state[i] * read.at[i];
      }
    }
#pragma unroll
    for (int group = 0; group < STEPS / 4; ++group)
      stage.outputs[group][quad][channel] = outputs[group];
    end_of_stage();
  }
}

// A warp takes FED_STEPS steps of each stage, and a lane one channel and one entry of B or C.
template <class T> __device__ void feed_stages(const Layer<T>& layer, Stage* stages, int count) {
  const int lane = threadIdx.x % 32, first_step = (threadIdx.x - SCANNERS) / 32 * FED_STEPS;
  const int width = layer.width, stride = width + 2 * layer.states, last = layer.length - 1;
  const bool has_channel = blockIdx.x * CHANNELS + lane < width;
  const bool has_state = lane % STATES < layer.states;
  const int column = has_channel ? blockIdx.x * CHANNELS + lane : 0;
  const int state_column = has_state ? width + lane / STATES * layer.states + lane % STATES : 0;
  const bool is_scaled = layer.row_scales != nullptr;
  const float step_scale = is_scaled ? layer.column_scales[column] : 1.0f;
  const float state_scale = !has_state ? 0.0f : is_scaled ? layer.column_scales[state_column] : 1.0f;
  const float bias = widen(layer.bias[column]), skip = widen(layer.skip[column]);

  const long first_row = long(blockIdx.y) * layer.length;
  const T* x = layer.x + first_row * width;
  T* y = layer.y + first_row * width;
  const float* row_scales = layer.row_scales + first_row;
  const float* projected = layer.projected + first_row * stride;

  T next_x[FED_STEPS];
  float next_step[FED_STEPS], next_state[FED_STEPS], next_scale[FED_STEPS];
  float skipped[FED_STEPS] = {}, skipped_before[FED_STEPS] = {};
  // Steps past the end repeat the last one. Their outputs are dropped.
  const auto fetch = [&](int number) {
#pragma unroll
    for (int i = 0; i < FED_STEPS; ++i) {
      // Unsigned offsets from one base take a third of the instructions of signed ones.
      const unsigned t = min(number * STEPS + first_step + i, last);
      next_x[i] = x[t * width + column];
      next_step[i] = projected[t * stride + column];
      next_state[i] = projected[t * stride + state_column];
      next_scale[i] = is_scaled ? row_scales[t] : 1.0f;
    }
  };

  fetch(0);
  // While stage `number - 1` is scanned, stage `number` is filled and `number - 2` is written out.
  for (int number = 0; number < count + 2; ++number) {
    Stage& stage = stages[number % 2];
    float results[FED_STEPS];
#pragma unroll
    for (int i = 0; i < FED_STEPS; ++i) {
      const float input = widen(next_x[i]);
      const float step = softplus(next_step[i] * next_scale[i] * step_scale + bias);
      stage.step_and_drive[first_step + i][lane] = {{step, step * input}};
      stage.write_and_read[first_step + i][lane] = next_state[i] * next_scale[i] * state_scale;
      results[i] = skipped_before[i];
      skipped_before[i] = skipped[i];
      skipped[i] = skip * input;
    }
    fetch(number + 1);
    if (number >= 2) {
#pragma unroll
      for (int i = 0; i < FED_STEPS; i += 4)
#pragma unroll
        for (int quad = 0; quad < QUADS; ++quad) {
          const auto outputs = stage.outputs[(first_step + i) / 4][quad][lane];
#pragma unroll
          for (int j = 0; j < 4; ++j) results[i + j] += outputs.at[j];
        }
#pragma unroll
      for (int i = 0; i < FED_STEPS; ++i) {
        const int t = (number - 2) * STEPS + first_step + i;
        if (has_channel && t <= last) put(y[unsigned(t * width + column)], results[i]);
      }
    }
    if (number <= count) end_of_stage();
  }
}

template <class T>
__global__ void __launch_bounds__(SCANNERS + FEEDERS, RESIDENT_BLOCKS) scan(Layer<T> layer) {
  extern __shared__ __align__(16) unsigned char memory[];
  Stage* stages = reinterpret_cast<Stage*>(memory);
  const int count = (layer.length + STEPS - 1) / STEPS;
  if (threadIdx.x < SCANNERS) {
    scan_stages(layer, stages, count);
  } else {
    feed_stages(layer, stages, count);
  }
}

template <class T>
torch::Tensor launch_scan(const torch::Tensor& x, const Unscaled& projected,
                          const torch::Tensor& a_log, const torch::Tensor& bias,
                          const torch::Tensor& skip) {
  auto y = torch::empty(x.sizes(), x.options());
  const Layer<T> layer = {data<T>(x), data<T>(a_log), data<T>(bias), data<T>(skip),
                          data<float>(projected.product), data<float>(projected.row_scales),
                          data<float>(projected.column_scales), data<T>(y),
                          int(x.size(1)), int(x.size(2)), int(a_log.size(1))};
  constexpr int shared_bytes = 2 * sizeof(Stage);
  C10_CUDA_CHECK(
      cudaFuncSetAttribute(scan<T>, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
  const dim3 grid(ceil_div(layer.width, CHANNELS), x.size(0));
  scan<T><<<grid, SCANNERS + FEEDERS, shared_bytes, stream()>>>(layer);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return y;
}

torch::Tensor selective_scan(torch::Tensor x, torch::Tensor w_step, torch::Tensor w_write,
                             torch::Tensor w_read, torch::Tensor a_log, torch::Tensor bias,
                             torch::Tensor skip) {
  TORCH_CHECK(x.dim() == 3 && x.size(2) == a_log.size(0), "expected [batch, length, ",
              a_log.size(0), "], and got ", x.sizes());
  TORCH_CHECK(a_log.size(1) <= STATES, "at most ", STATES, " states are supported");
  TORCH_CHECK(x.size(0) < 65536 && x.size(1) * (x.size(2) + 2 * STATES) <= INT_MAX,
              "at most 65,535 sequences of 2^31 elements each are supported");
  const auto input = dense(x, x);
  const auto projected = unscaled_product(input, at::cat({w_step, w_write, w_read}));
  const auto launch =
      x.scalar_type() == torch::kFloat ? launch_scan<float> : launch_scan<__nv_bfloat16>;
  return launch(input, projected, dense(a_log, x), dense(bias, x), dense(skip, x));
}
