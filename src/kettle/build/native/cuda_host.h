// What nvcc gives host code and g++ does not.
#include <cuda_runtime.h>

#include <cfloat>

#define KETTLE_NVCC 1

#undef __launch_bounds__
#undef __cluster_dims__
#undef __maxnreg__
#undef __grid_constant__
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __maxnreg__(...)
#define __grid_constant__
#define C10_LAUNCH_BOUNDS_1(...)
#define C10_LAUNCH_BOUNDS_2(...)

// Its full name is part of a kernel's symbol, so it must be the one that nvcc sees.
#if __has_include(<torch/headeronly/core/TensorAccessor.h>)
#define KETTLE_ACCESSOR_HOME torch::headeronly
#else
#define KETTLE_ACCESSOR_HOME at
#endif
namespace KETTLE_ACCESSOR_HOME {
template <class T> struct RestrictPtrTraits {
  using PtrType = T* __restrict__;
};
}  // namespace KETTLE_ACCESSOR_HOME
namespace at {
using KETTLE_ACCESSOR_HOME::RestrictPtrTraits;
}

extern "C" unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block = 1, size_t shared_bytes = 0,
                                                struct CUstream_st* stream = nullptr);

// CUDA's global min and max. Mixed operands meet at the unsigned or the wider type.
#define KETTLE_MIN_MAX(R, A, B)                                  \
  static inline R min(A a, B b) { return (R)a < (R)b ? (R)a : (R)b; } \
  static inline R max(A a, B b) { return (R)a > (R)b ? (R)a : (R)b; }
#define KETTLE_INTEGER_MIN_MAX(T)                   \
  KETTLE_MIN_MAX(T, T, T)                           \
  KETTLE_MIN_MAX(unsigned T, unsigned T, unsigned T) \
  KETTLE_MIN_MAX(unsigned T, T, unsigned T)         \
  KETTLE_MIN_MAX(unsigned T, unsigned T, T)
#define KETTLE_FLOAT_MIN_MAX(R, A, B)                           \
  static inline R min(A a, B b) { return std::fmin((R)a, (R)b); } \
  static inline R max(A a, B b) { return std::fmax((R)a, (R)b); }
KETTLE_INTEGER_MIN_MAX(int)
KETTLE_INTEGER_MIN_MAX(long)
KETTLE_INTEGER_MIN_MAX(long long)
KETTLE_FLOAT_MIN_MAX(float, float, float)
KETTLE_FLOAT_MIN_MAX(double, double, double)
KETTLE_FLOAT_MIN_MAX(double, float, double)
KETTLE_FLOAT_MIN_MAX(double, double, float)

static inline double rsqrt(double x) { return 1.0 / std::sqrt(x); }
static inline float rsqrtf(float x) { return float(rsqrt(double(x))); }
static inline float rsqrt(float x) { return rsqrtf(x); }

// The runtime's overloads that take a device variable or a kernel in place of its address.
template <class T>
cudaError_t cudaMemcpyToSymbol(const T& symbol, const void* from, size_t bytes, size_t offset = 0,
                               cudaMemcpyKind kind = cudaMemcpyHostToDevice) {
  return ::cudaMemcpyToSymbol((const void*)&symbol, from, bytes, offset, kind);
}
template <class T>
cudaError_t cudaMemcpyToSymbolAsync(const T& symbol, const void* from, size_t bytes,
                                    size_t offset = 0, cudaMemcpyKind kind = cudaMemcpyHostToDevice,
                                    cudaStream_t stream = nullptr) {
  return ::cudaMemcpyToSymbolAsync((const void*)&symbol, from, bytes, offset, kind, stream);
}
template <class T>
cudaError_t cudaMemcpyFromSymbol(void* into, const T& symbol, size_t bytes, size_t offset = 0,
                                 cudaMemcpyKind kind = cudaMemcpyDeviceToHost) {
  return ::cudaMemcpyFromSymbol(into, (const void*)&symbol, bytes, offset, kind);
}
template <class T>
cudaError_t cudaMemcpyFromSymbolAsync(void* into, const T& symbol, size_t bytes, size_t offset = 0,
                                      cudaMemcpyKind kind = cudaMemcpyDeviceToHost,
                                      cudaStream_t stream = nullptr) {
  return ::cudaMemcpyFromSymbolAsync(into, (const void*)&symbol, bytes, offset, kind, stream);
}
template <class T> cudaError_t cudaGetSymbolAddress(void** address, const T& symbol) {
  return ::cudaGetSymbolAddress(address, (const void*)&symbol);
}
template <class T> cudaError_t cudaGetSymbolSize(size_t* bytes, const T& symbol) {
  return ::cudaGetSymbolSize(bytes, (const void*)&symbol);
}
template <class T> cudaError_t cudaFuncSetAttribute(T* kernel, cudaFuncAttribute name, int value) {
  return ::cudaFuncSetAttribute((const void*)kernel, name, value);
}
template <class T> cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* into, T* kernel) {
  return ::cudaFuncGetAttributes(into, (const void*)kernel);
}
template <class T> cudaError_t cudaFuncSetCacheConfig(T* kernel, cudaFuncCache preference) {
  return ::cudaFuncSetCacheConfig((const void*)kernel, preference);
}
