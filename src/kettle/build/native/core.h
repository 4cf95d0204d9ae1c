// What nearly every extension uses of torch, in place of torch/extension.h.
//
// g++ instantiates the templates that a precompiled header uses again for every file, so the size
// of this one sets the time of a build. The dispatcher, IValue and autograd stay out. Each
// operator's header is added for the source that names it.
#ifndef KETTLE_CORE_H
#define KETTLE_CORE_H

#define AT_PER_OPERATOR_HEADERS
#define KETTLE_IN_OPERATOR_HEADERS

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <ATen/DeviceGuard.h>
#include <ATen/Dispatch.h>
#include <ATen/Parallel.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/Formatting.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Reduction.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/StreamGuard.h>
#include <c10/util/accumulate.h>
#include <c10/util/irange.h>
#include <torch/cuda.h>
#include <torch/version.h>

#include <cfloat>
#include <chrono>
#include <climits>
#include <iomanip>
#include <iostream>
#include <map>
#include <numeric>
#include <set>
#include <thread>
#include <unordered_set>

#include <bindings.h>

#undef KETTLE_IN_OPERATOR_HEADERS

#endif
