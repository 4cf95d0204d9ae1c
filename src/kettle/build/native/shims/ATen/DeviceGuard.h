// Without the overload for lists of tensors, which alone triples the time of a build.
#ifndef KETTLE_DEVICE_GUARD_H
#define KETTLE_DEVICE_GUARD_H

#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>

namespace at {
inline std::optional<Device> device_of(const Tensor& tensor) {
  return tensor.defined() ? std::optional<Device>(tensor.device()) : std::nullopt;
}
inline std::optional<Device> device_of(const std::optional<Tensor>& tensor) {
  return tensor ? device_of(*tensor) : std::nullopt;
}
}  // namespace at

#endif
