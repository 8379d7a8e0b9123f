// The container in which nvcc embeds a source file's PTX and machine code. NVIDIA documents only its wrapper.
#pragma once

#include <string>

namespace quantcheck::sim {

struct ModuleCode {
  std::string ptx;
  std::string cubin;  // Empty if there is none that the card can run.
};

// The newest of each that a card of `architecture` can run. Throws an Abort if there is no such PTX, or if the card
// would run machine code that was made from other PTX.
ModuleCode extract_code(const void* wrapper, int architecture);
// Likewise from what a program loads by itself: such a container without its wrapper, or PTX text.
ModuleCode read_image(const void* image, int architecture);

}  // namespace quantcheck::sim
