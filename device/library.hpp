#pragma once

#include <dlfcn.h>

#include <string>

#include "reference/errors.hpp"

namespace quantcheck {

// A shared library that stays loaded until the process ends.
class Library {
 public:
  explicit Library(const std::string& path, int flags = RTLD_NOW) : handle_(dlopen(path.c_str(), flags)) {
    if (handle_ == nullptr) reject("cannot load {}", dlerror());
  }

  // Null if neither the library nor one that it needs has it.
  template <class Function>
  [[nodiscard]] Function* find(const char* name) const {
    return reinterpret_cast<Function*>(dlsym(handle_, name));
  }

 private:
  void* handle_;
};

// The function of that name, with the type of its declaration.
#define QUANTCHECK_FIND(library, function) (library).find<decltype(function)>(#function)

}  // namespace quantcheck
