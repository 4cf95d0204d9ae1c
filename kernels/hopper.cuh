// Hopper's copy engine, its barriers and its warpgroup product. Shared memory is addressed by
// 32-bit offsets, and holds tiles whose rows are 64 16-bit floats wide, in the 128-byte swizzle.
#include <cuda.h>

constexpr int BOX = 64, ROW_BYTES = 128, BOX_BYTES = BOX * ROW_BYTES;

inline int device_attribute(cudaDeviceAttr which) {
  int device, value;
  C10_CUDA_CHECK(cudaGetDevice(&device));
  C10_CUDA_CHECK(cudaDeviceGetAttribute(&value, which, device));
  return value;
}

// The kernels for Hopper are empty in a build for another GPU, and must not be launched there.
inline bool on_hopper() { return device_attribute(cudaDevAttrComputeCapabilityMajor) == 9; }

// A tensor is dense, or holds every other row of one that is.
inline long row_stride(const torch::Tensor& rows) {
  return rows.is_contiguous() ? rows.size(-1) : rows.stride(-2);
}

// Evenly spaced rows of 16-bit floats, moved in boxes of `box_rows`. Beyond the edges, loads give
// zeros and stores do nothing.
inline CUtensorMap boxes_of(const torch::Tensor& matrix, int box_rows) {
  static const auto encode = [] {
    void* found = nullptr;
    C10_CUDA_CHECK(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000,
                                                    cudaEnableDefault, nullptr));
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(found);
  }();
  const cuuint64_t columns = matrix.size(-1), rows = matrix.numel() / columns;
  const cuuint64_t sizes[] = {columns, rows}, row_bytes = 2 * row_stride(matrix);
  const cuuint32_t box[] = {BOX, cuuint32_t(box_rows)}, ones[] = {1, 1};
  CUtensorMap map;
  const auto status = encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 2, matrix.data_ptr(), sizes,
                             &row_bytes, box, ones, CU_TENSOR_MAP_INTERLEAVE_NONE,
                             CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  TORCH_CHECK(status == CUDA_SUCCESS, "the copy engine refuses a matrix of ", rows, " by ", columns);
  return map;
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
__device__ __forceinline__ void sync_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// Unlike a test of the lane's number, this tells the compiler that one lane goes on.
__device__ __forceinline__ bool is_chosen_lane() {
  unsigned is;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(is));
  return is;
}

__device__ __forceinline__ void init_barrier(unsigned barrier, int arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

__device__ __forceinline__ void wait_for(unsigned barrier, unsigned parity) {
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; "
               "@!p bra again; }" ::"r"(barrier), "r"(parity) : "memory");
}

__device__ __forceinline__ void expect_bytes(unsigned barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

__device__ __forceinline__ void arrive(unsigned barrier) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier) : "memory");
}

__device__ __forceinline__ void arrive_in_block(unsigned barrier, int block) {
  asm volatile("{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; "
               "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(barrier), "r"(block) : "memory");
}

__device__ __forceinline__ void load_bytes(unsigned to, const void* from, int bytes, unsigned barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               ::"r"(to), "l"(from), "r"(bytes), "r"(barrier) : "memory");
}

__device__ __forceinline__ void load_box(unsigned to, const CUtensorMap& map, int row, int column,
                                         unsigned barrier) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
               "[%0], [%1, {%2, %3}], [%4];"
               ::"r"(to), "l"(&map), "r"(column), "r"(row), "r"(barrier) : "memory");
}

// The box lands in both blocks of a pair, and counts on the barrier of each.
__device__ __forceinline__ void load_box_for_pair(unsigned to, const CUtensorMap& map, int row,
                                                  int column, unsigned barrier) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
               ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;"
               ::"r"(to), "l"(&map), "r"(column), "r"(row), "r"(barrier), "h"(uint16_t(3)) : "memory");
}

__device__ __forceinline__ void store_box(const CUtensorMap& map, int row, int column, unsigned from) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3]; "
               "cp.async.bulk.commit_group;" ::"l"(&map), "r"(column), "r"(row), "r"(from) : "memory");
}

// Until all but the last LEFT of this thread's stores have read their boxes.
template <int LEFT> __device__ __forceinline__ void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(LEFT) : "memory");
}

// A warp's 16 rows of a box, from pairs of bf16 in the order of the product's sums.
__device__ __forceinline__ void fill_box(unsigned box, const unsigned* pairs) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int i = 0; i < 4; ++i, pairs += 4)
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                 ::"r"(box + lane % 16 * ROW_BYTES + ((2 * i + lane / 16) ^ lane % 8) * 16),
                 "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3]) : "memory");
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Groups of eight rows follow each other, and so do boxes of 64 rows.
__device__ __forceinline__ uint64_t operand_at(unsigned start) {
  return 1ull << 62 | uint64_t(8 * ROW_BYTES / 16) << 32 | (BOX_BYTES / 16) << 16 |
         (start & 0x3ffff) / 16;
}

// How far an operand's descriptor moves for the next 16 of the inner size.
template <bool ROWS_ARE_INNER> constexpr int NEXT_INNER = ROWS_ARE_INNER ? ROW_BYTES : 2;

#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define SUMS_32(i) SUMS_16(i), SUMS_16(i + 16)
#define FIVE(t, a, b, c, d, e) "%" #t #a ", %" #t #b ", %" #t #c ", %" #t #d ", %" #t #e ", "
#define TEN(t) FIVE(t, 0, 1, 2, 3, 4) FIVE(t, 5, 6, 7, 8, 9)
#define WIDE_PRODUCT(types)                                                                      \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, %130, 0; "                                    \
               "wgmma.mma_async.sync.aligned.m64n256k16.f32." types " {" TEN() TEN(1) TEN(2)     \
               TEN(3) TEN(4) TEN(5) TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11)                  \
               "%120, %121, %122, %123, %124, %125, %126, %127}, %128, %129, add, 1, 1, 0, %131; }" \
               : SUMS_32(0), SUMS_32(32), SUMS_32(64), SUMS_32(96)                               \
               : "l"(left), "l"(right), "r"(int(add)), "n"(int(RIGHT_ROWS_ARE_INNER)))

// Starts a product of 64 × 16 by 16 × 256. Lane (g, t) of a warp gets column 8j + 2t and the next:
// in sums 4j and 4j + 1 for its row g, and in 4j + 2 and 4j + 3 for its row g + 8.
template <bool RIGHT_ROWS_ARE_INNER, bool FP16>
__device__ __forceinline__ void start_product(float (&sums)[128], uint64_t left, uint64_t right,
                                              bool add) {
  if constexpr (FP16) WIDE_PRODUCT("f16.f16");
  else WIDE_PRODUCT("bf16.bf16");
}

// The same for 64 columns in fp16, with the left side in registers, as pairs in the sums' order.
template <bool RIGHT_ROWS_ARE_INNER>
__device__ __forceinline__ void start_product(float (&sums)[32], const unsigned* left,
                                              uint64_t right, bool add) {
  asm volatile("{ .reg .pred add; setp.ne.b32 add, %37, 0; "
               "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {" TEN() TEN(1) TEN(2)
               "%30, %31}, {%32, %33, %34, %35}, %36, add, 1, 1, %38; }"
               : SUMS_32(0)
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right), "r"(int(add)),
                 "n"(int(RIGHT_ROWS_ARE_INNER)));
}

__device__ __forceinline__ void open_products() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void close_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// It names the sums, so that the compiler moves no use of them before it.
template <int N> __device__ __forceinline__ void wait_for_products(float (&sums)[N]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
  for (int i = 0; i < N; ++i) asm volatile("" : "+f"(sums[i]));
}
#endif
