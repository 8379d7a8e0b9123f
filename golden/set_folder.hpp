// Puts a new golden set into a folder that may hold an earlier one, and files of the user's.
#pragma once

#include "golden/golden_set.hpp"
#include "io/temporary.hpp"

namespace quantcheck {

class SetFolder {
 public:
  // Throws an InputError if there is a manifest, unless it is an earlier set's and `replace` is set.
  SetFolder(const std::filesystem::path& folder, bool replace);

  // Where the new files are written first.
  [[nodiscard]] const std::filesystem::path& draft() const { return draft_.path(); }
  // Moves them into the folder, and removes the rest of the earlier set. Throws an InputError, and changes nothing, if
  // one would replace a file of the user's.
  void publish() const;

 private:
  [[nodiscard]] std::set<std::filesystem::path> earlier_files() const;

  std::filesystem::path folder_;
  bool replace_;
  Temporary draft_;
};

// A tensor as a binary without a header. All axes but the last are the rows.
std::string raw_bytes(const Tensor& tensor, RawOrder order);

}  // namespace quantcheck
