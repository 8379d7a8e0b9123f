// A libcuda.so.1 that names a GPU. With the simulator's libraries beside it, a machine without one can test what
// `check` does on a machine that has one.
#include <cstdio>

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int cuInit(unsigned /*flags*/) { return 0; }

int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return 0;
}

int cuDeviceGetName(char* name, int size, int /*device*/) {
  std::snprintf(name, size, "Fake GPU");
  return 0;
}

// It is an sm_80.
int cuDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  constexpr int kMajorVersion = 75;
  *value = attribute == kMajorVersion ? 8 : 0;
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
