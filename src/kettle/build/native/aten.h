// All of ATen and the light bindings, for a source that needs more than core.h.
#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <ATen/Parallel.h>
#include <torch/cuda.h>
#include <torch/fft.h>
#include <torch/types.h>
#include <torch/version.h>

#include <chrono>
#include <iomanip>
#include <iostream>
#include <thread>

#include <bindings.h>
