// The loop of a large 16-bit product on Hopper. A `Work` says where each tile's operands lie, and
// its `Epilogue` what becomes of the sums. The candidate sets STAGES and BAND.
//
// Blocks stay for the whole launch, in pairs that share each tile of a weight. In a block, one
// thread fetches, and two warpgroups each multiply 64 rows by 256 columns. A finished tile waits in
// registers and leaves during the next tile's first steps, so tensor cores hardly rest.

constexpr int TILE_ROWS = 128, TILE_BOXES = 4, TILE_COLUMNS = TILE_BOXES * BOX;
constexpr int MULTIPLYING_WARPS = 8, WARP_ROWS = TILE_ROWS / MULTIPLYING_WARPS;
constexpr int X_BYTES = TILE_ROWS * ROW_BYTES, STAGE_BYTES = X_BYTES + TILE_BOXES * BOX_BYTES;
constexpr int OUT_AT = STAGES * STAGE_BYTES, OUT_BYTES = WARP_ROWS * ROW_BYTES;
constexpr int FULL_AT = OUT_AT + 2 * MULTIPLYING_WARPS * OUT_BYTES, EMPTY_AT = FULL_AT + 8 * STAGES;

// A bf16 weight is stored as [columns, inner] or as [inner, columns]. fp32 comes as split terms.
enum Form { COLUMNS_FIRST, INNER_FIRST, SPLIT };

// A tile here is a pair's.
struct TileGrid {
  int down, across;
};

inline TileGrid tile_grid(long rows, int across) { return {ceil_div(rows, 2 * TILE_ROWS), across}; }

inline int steps_for(long inner) { return std::max(ceil_div(inner, BOX), TILE_BOXES); }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// This block's first row, and the number of its tile across.
struct Corner {
  int row, across;
};

// Tiles go down a band of BAND before they go across, so that the band's rows stay in L2.
__device__ __forceinline__ Corner corner_of(TileGrid grid, unsigned tile) {
  const unsigned top = tile / (BAND * grid.across) * BAND, own = tile - top * grid.across;
  const unsigned height = BAND == 1 ? 1 : min(unsigned(BAND), grid.down - top);
  return {int((top + own % height) * 2 + blockIdx.x % 2) * TILE_ROWS, int(own / height)};
}

// The left and right halves of a tile may come from different weights.
struct Operands {
  const CUtensorMap *x, *weights[2];
  int row, columns[2];
};

template <class Work> __device__ __forceinline__ void fetch_tiles(const Work& work, unsigned shared) {
  unsigned turn = 0;
  for (int tile = blockIdx.x / 2; tile < work.tiles; tile += gridDim.x / 2) {
    const Operands at = operands_of(work, tile);
    for (int inner = 0; inner < work.steps * BOX; inner += BOX, ++turn) {
      const unsigned stage = turn % STAGES, to = shared + stage * STAGE_BYTES;
      const unsigned full = shared + FULL_AT + 8 * stage;
      wait_for(shared + EMPTY_AT + 8 * stage, ~(turn / STAGES) & 1);
      expect_bytes(full, STAGE_BYTES);
      load_box(to, *at.x, at.row, inner, full);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int box = 2 * half + blockIdx.x % 2, column = at.columns[half] + blockIdx.x % 2 * BOX;
        load_box_for_pair(to + X_BYTES + box * BOX_BYTES, *at.weights[half],
                          Work::FORM == INNER_FIRST ? inner : column,
                          Work::FORM == INNER_FIRST ? column : inner, full);
      }
    }
  }
}

__device__ __forceinline__ unsigned bf16_pair(float first, float second) {
  unsigned pair;
  asm volatile("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

// A warp's 16 rows of a tile in bf16, and their way out through its two buffers.
struct FinishedRows {
  unsigned buffers, pairs[64];
  const CUtensorMap* out = nullptr;
  int row, column;

  __device__ __forceinline__ void take(const float (&sums)[128]) {
#pragma unroll
    for (int pair = 0; pair < 64; ++pair) pairs[pair] = bf16_pair(sums[2 * pair], sums[2 * pair + 1]);
  }

  __device__ __forceinline__ void send(int box) const {
    if (!out) return;
    const unsigned from = buffers + box % 2 * OUT_BYTES;
    wait_for_stores<1>();
    __syncwarp();
    fill_box(from, pairs + 16 * box);
    __syncwarp();
    if (threadIdx.x % 32 == 0) store_box(*out, row, column + box * BOX, from);
  }
};

// An epilogue's `send` is called for each of the first four steps of a tile, while their products
// run, and has the tile before. Then `begin` gets the new tile, and `finish` its sums.
template <class Work> struct Epilogue;

template <class Work>
__device__ __forceinline__ void multiply_fetched(const Work& work, unsigned shared, int warp) {
  constexpr Form FORM = Work::FORM;
  const int lane = threadIdx.x % 32;
  Epilogue<Work> epilogue;
  epilogue.finished.buffers = shared + OUT_AT + 2 * warp * OUT_BYTES;
  float sums[128];
  unsigned turn = 0;
  const auto start_step = [&](bool add) {
    const unsigned stage = turn % STAGES, from = shared + stage * STAGE_BYTES;
    const uint64_t x = operand_at(from + warp / 4 * BOX_BYTES), weight = operand_at(from + X_BYTES);
    wait_for(shared + FULL_AT + 8 * stage, turn / STAGES & 1);
    open_products();
#pragma unroll
    for (int i = 0; i < BOX / 16; ++i)
      start_product<FORM == INNER_FIRST, FORM == SPLIT>(
          sums, x + i * NEXT_INNER<false>, weight + i * NEXT_INNER<FORM == INNER_FIRST>, add || i);
    close_products();
  };
  // While one warpgroup waits here, the other has the tensor cores.
  const auto end_step = [&] {
    wait_for_products(sums);
    if (lane < 2) arrive_in_block(shared + EMPTY_AT + 8 * (turn % STAGES), lane);
    ++turn;
  };

  for (int tile = blockIdx.x / 2; tile < work.tiles; tile += gridDim.x / 2) {
#pragma unroll
    for (int step = 0; step < TILE_BOXES; ++step) start_step(step), epilogue.send(step), end_step();
    epilogue.begin(work, tile, warp * WARP_ROWS);
    for (int step = TILE_BOXES; step < work.steps; ++step) start_step(true), end_step();
    epilogue.finish(work, sums);
  }
#pragma unroll
  for (int step = 0; step < TILE_BOXES; ++step) epilogue.send(step);
  wait_for_stores<0>();
}
#endif

template <class Work>
__global__ void __launch_bounds__(MULTIPLYING_WARPS * 32 + 128, 1)
    multiply_tiles(const __grid_constant__ Work work) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) char tile_memory[];
  const unsigned shared = __cvta_generic_to_shared(tile_memory);
  const int warp = __shfl_sync(WARP, threadIdx.x / 32, 0);
  if (threadIdx.x < STAGES) {
    init_barrier(shared + FULL_AT + 8 * threadIdx.x, 1);
    init_barrier(shared + EMPTY_AT + 8 * threadIdx.x, 2 * MULTIPLYING_WARPS);
  }
  sync_cluster();
  if (warp >= MULTIPLYING_WARPS) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (warp == MULTIPLYING_WARPS && is_chosen_lane()) fetch_tiles(work, shared);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    multiply_fetched(work, shared, warp);
  }
  // A block must outlive its partner's arrivals at its barriers.
  __syncwarp();
  sync_cluster();
#endif
}

template <class Work> void launch_tiles(const Work& work) {
  const auto kernel = multiply_tiles<Work>;
  const int pairs = std::min(work.tiles, device_attribute(cudaDevAttrMultiProcessorCount) / 2);
  cudaLaunchAttribute in_pairs = {cudaLaunchAttributeClusterDimension};
  in_pairs.val.clusterDim = {2, 1, 1};
  const int threads = MULTIPLYING_WARPS * 32 + 128, bytes = EMPTY_AT + 8 * STAGES;
  const cudaLaunchConfig_t launch = {dim3(2 * pairs), dim3(threads), bytes, stream(), &in_pairs, 1};
  C10_CUDA_CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
  C10_CUDA_CHECK(cudaLaunchKernelEx(&launch, kernel, work));
}
