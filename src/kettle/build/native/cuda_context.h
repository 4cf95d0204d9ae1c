// ATen/cuda/CUDAContext.h, for a source that wants only streams and error checks of it.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define AT_CUDA_CHECK(EXPR) C10_CUDA_CHECK(EXPR)
