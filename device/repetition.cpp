#include "device/repetition.hpp"

#include <cmath>
#include <cstring>
#include <utility>

#include "device/plugin.hpp"
#include "reference/matrix.hpp"

namespace quantcheck {
namespace {

// A stretch of one row that lies within one copy.
struct PeriodRun {
  Index period_index;  // Of its first element; -1 in a gap between rows.
  Index length;
};

PeriodRun run_from(const Argument& argument, const Shape& strides, Index element) {
  const Shape& shape = argument.spec.shape;
  Index period_index = 0;
  Index length = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Index position = element / strides[axis];
    if (position >= shape[axis]) return {-1, 1};
    element -= position * strides[axis];
    const Index parts = std::cmp_equal(axis, argument.halved_axis) ? 2 : 1;
    const Index whole_part = shape[axis] / parts;
    const Index period_part = argument.period[axis] / parts;
    const Index in_part = position % whole_part;
    const Index in_copy = in_part % period_part;
    period_index = period_index * argument.period[axis] + position / whole_part * period_part + in_copy;
    length = std::min(period_part - in_copy, whole_part - in_part);
  }
  return {period_index, length};
}

}  // namespace

void write_repeated(const Argument& input, Index offset, std::span<std::byte> bytes) {
  const Shape strides = input.strides.empty() ? dense_strides(input.spec.shape) : input.strides;
  const Index item = dtype_size(input.spec.dtype);
  while (!bytes.empty()) {
    const PeriodRun run = run_from(input, strides, offset / item);
    const Index skipped = offset % item;
    const Index count = std::min(run.length * item - skipped, std::ssize(bytes));
    if (run.period_index < 0) {
      std::fill_n(bytes.begin(), count, std::byte{0xff});
    } else {
      std::copy_n(input.value.bytes().begin() + run.period_index * item + skipped, count, bytes.begin());
    }
    bytes = bytes.subspan(count);
    offset += count;
  }
}

OutputFolder::OutputFolder(const Argument& output, const FoldedOutput* before)
    : output_(&output), item_bytes_(dtype_size(output.spec.dtype)), incoming_({output.spec.dtype, output.period}) {
  const std::vector<Index> unseen(incoming_.size(), -1);
  folded_ = before != nullptr ? *before : FoldedOutput{incoming_, incoming_, unseen, unseen};
}

void OutputFolder::add(Index offset, std::span<const std::byte> bytes) {
  const Shape strides = dense_strides(output_->spec.shape);
  const Index end = (offset + std::ssize(bytes)) / item_bytes_;
  for (Index element = ceil_div(offset, item_bytes_); element < end;) {
    const PeriodRun run = run_from(*output_, strides, element);
    const Index count = std::min(run.length, end - element);
    add_run(element, run.period_index, bytes.subspan(element * item_bytes_ - offset, count * item_bytes_));
    element += count;
    folded_.seen += count;
  }
}

void OutputFolder::add_run(Index whole_index, Index period_index, std::span<const std::byte> bytes) {
  const Index count = std::ssize(bytes) / item_bytes_;
  const auto part_of = [&](Tensor& tensor, Index first, Index elements) {
    return tensor.bytes().subspan(first * item_bytes_, elements * item_bytes_);
  };
  // Nearly always, a copy equals the ones before it.
  if (std::memcmp(bytes.data(), part_of(folded_.lowest, period_index, count).data(), bytes.size()) == 0 &&
      std::ranges::min(std::span(folded_.lowest_at).subspan(period_index, count)) >= 0)
    return;

  std::ranges::copy(bytes, part_of(incoming_, period_index, count).begin());
  for (Index i = period_index; i < period_index + count; ++i) {
    const auto replace = [&](Tensor& extreme, std::vector<Index>& places) {
      std::ranges::copy(part_of(incoming_, i, 1), part_of(extreme, i, 1).begin());
      places[i] = whole_index + i - period_index;
    };
    const double value = incoming_.at(i);
    const bool is_first = folded_.lowest_at[i] < 0;
    const bool is_first_nan = std::isnan(value) && !std::isnan(folded_.lowest.at(i));
    if (is_first || is_first_nan || value < folded_.lowest.at(i)) replace(folded_.lowest, folded_.lowest_at);
    if (is_first || is_first_nan || value > folded_.highest.at(i)) replace(folded_.highest, folded_.highest_at);
  }
}

}  // namespace quantcheck
