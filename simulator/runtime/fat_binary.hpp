// The container in which nvcc embeds a source file's PTX and machine code. NVIDIA documents only its wrapper.
#pragma once

#include <string>

namespace quantcheck::sim {

// The PTX for the newest architecture that `architecture` can run. Throws an Abort if there is none.
std::string extract_ptx(const void* wrapper, int architecture);

}  // namespace quantcheck::sim
