// Tensors that are too large to generate or to judge, and so are copies of a small one (Argument::period).
#pragma once

#include <span>

#include "device/subject.hpp"

namespace quantcheck {

// Writes what an input holds from this offset into its memory on. The gaps between strided rows get 0xff.
void write_repeated(const Argument& input, Index offset, std::span<std::byte> bytes);

// Folds an output onto one period, piece by piece.
class OutputFolder {
 public:
  // With `before`, the extremes of an earlier output count too.
  explicit OutputFolder(const Argument& output, const FoldedOutput* before = nullptr);

  // The offset is into the dense tensor. Parts of elements at either end are left out.
  void add(Index offset, std::span<const std::byte> bytes);
  FoldedOutput take() { return std::move(folded_); }

 private:
  void add_run(Index whole_index, Index period_index, std::span<const std::byte> bytes);

  const Argument* output_;
  Index item_bytes_;
  Tensor incoming_;  // Gives the bytes their type.
  FoldedOutput folded_;
};

}  // namespace quantcheck
