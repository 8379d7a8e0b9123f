// Takes the place of cuda_backend.cpp in a build without CUDA.
#include "device/backend.hpp"
#include "reference/errors.hpp"

namespace quantcheck {

std::unique_ptr<Backend> make_cuda_backend(int /*ordinal*/) {
  throw Unsupported("this program was built with QUANTCHECK_CUDA=OFF");
}

std::unique_ptr<Backend> make_simulator_backend(const std::string& /*path*/) { return make_cuda_backend(); }

Gpu find_gpu() { return {}; }

}  // namespace quantcheck
