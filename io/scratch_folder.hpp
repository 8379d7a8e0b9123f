#pragma once

#include <cstdlib>

#include "io/temporary.hpp"

namespace quantcheck {

// A new, private folder, which is removed with all that it holds.
class ScratchFolder {
 public:
  explicit ScratchFolder(const std::filesystem::path& parent = std::filesystem::temp_directory_path())
      : folder_(make_in(parent)) {}

  std::filesystem::path operator/(const std::filesystem::path& name) const { return folder_.path() / name; }

 private:
  static std::string make_in(const std::filesystem::path& parent) {
    const std::unique_lock lock = Temporary::hold();
    std::string pattern = parent / "quantcheck-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr)
      throw std::system_error(errno, std::generic_category(), "cannot create " + pattern);
    return pattern;
  }

  Temporary folder_;
};

}  // namespace quantcheck
