#include "simulator/libraries/operand.hpp"

#include <cstring>

#include "simulator/instructions/byte_floats.hpp"
#include "simulator/instructions/float_math.hpp"

namespace quantcheck::sim {

using std::int64_t;

int64_t item_bytes_of(cudaDataType type) {
  if (type == CUDA_R_32F) return sizeof(float);
  if (type == CUDA_R_16F || type == CUDA_R_16BF) return sizeof(std::uint16_t);
  if (!is_fp8(type)) unsupported("matrices of cudaDataType {}", static_cast<int>(type));
  return 1;
}

Operand::Operand(Device& device, const char* role, const void* pointer, cudaDataType type, int64_t rows,
                 int64_t columns, int64_t leading)
    : device_(&device),
      role_(role),
      type_(type),
      item_bytes_(item_bytes_of(type)),
      rows_(rows),
      columns_(rows == 0 ? 0 : columns),
      leading_(leading) {
  if (columns_ == 0) return;
  const int64_t bytes = ((columns - 1) * leading + rows) * item_bytes_;
  span_ = device.span(pointer, bytes, role);
  const auto start = static_cast<int64_t>(span_.offset);
  const auto raise = [&](const char* kind, const char* fault) {
    return Abort(
        {.kind = kind,
         .detail = fmt::format("{}, {} bytes from {}, is {}", role, bytes, span_.region->describe(start), fault),
         .address = span_.region->base + start});
  };
  if (start < span_.region->open_begin || start + bytes > span_.region->open_end)
    throw raise("out_of_bounds", "out of bounds");
  if (start % item_bytes_ != 0) throw raise("misaligned", "misaligned");
}

// Calls visit(column, first row, end row).
template <class Visit>
void Operand::for_each_column(Part part, Visit visit) const {
  for (int64_t column = 0; column < columns_; ++column) {
    int64_t begin = 0;
    int64_t end = rows_;
    if (part == Part::kLower || part == Part::kStrictlyLower) begin = column + (part == Part::kLower ? 0 : 1);
    if (part == Part::kUpper || part == Part::kStrictlyUpper) end = column + (part == Part::kUpper ? 1 : 0);
    visit(column, begin, end);
  }
}

float Operand::decode(std::uint32_t bits) const {
  if (type_ == CUDA_R_32F) return std::bit_cast<float>(bits);
  if (type_ == CUDA_R_8F_E4M3) return E4M3::value(bits);
  if (type_ == CUDA_R_8F_E5M2) return E5M2::value(bits);
  return type_ == CUDA_R_16F ? Half::value(bits) : BFloat::value(bits);
}

std::uint32_t Operand::encode(float value) const {
  if (type_ == CUDA_R_32F) return std::bit_cast<std::uint32_t>(value);
  return type_ == CUDA_R_16F ? Half::bits(value) : BFloat::bits(value);
}

bool Operand::is_known(Part part) const {
  bool known = true;
  for_each_column(part, [&](int64_t column, int64_t begin, int64_t end) {
    known = known && span_.region->is_known(offset_of(begin, column), (end - begin) * item_bytes_);
  });
  return known;
}

Dense Operand::read(Part part, bool twin) const {
  Dense result{rows_, columns_};
  for_each_column(part, [&](int64_t column, int64_t begin, int64_t end) {
    const Region& region = *span_.region;
    device_->streams.queue.footprint().add(region, offset_of(begin, column), (end - begin) * item_bytes_, false);
    const bool flips = twin && region.known() != nullptr;
    if (type_ == CUDA_R_32F && !flips) {
      std::memcpy(&result(0, column) + begin, region.data() + offset_of(begin, column), (end - begin) * item_bytes_);
      return;
    }
    for (int64_t row = begin; row < end; ++row) {
      std::uint32_t bits = 0;
      std::uint32_t known = ~std::uint32_t{0};
      std::memcpy(&bits, region.data() + offset_of(row, column), item_bytes_);
      if (flips) std::memcpy(&known, region.known() + offset_of(row, column), item_bytes_);
      result(row, column) = decode(bits ^ ~known);
    }
  });
  return result;
}

Dense Operand::read_known(const char* function, Part part) const {
  if (!is_known(part)) {
    device_->report.add({.kind = "uninitialised",
                         .detail = fmt::format("{}, at {}, holds uninitialised memory", role_,
                                               span_.region->describe(static_cast<int64_t>(span_.offset))),
                         .kernel = function,
                         .address = span_.region->base + span_.offset});
  }
  return read(part);
}

void Operand::write(const Dense& values, Part part) const {
  for_each_column(part, [&](int64_t column, int64_t begin, int64_t end) {
    std::byte* target = span_.region->data() + offset_of(begin, column);
    if (type_ == CUDA_R_32F) std::memcpy(target, &values(0, column) + begin, (end - begin) * item_bytes_);
    for (int64_t row = begin; row < end && type_ != CUDA_R_32F; ++row) {
      const std::uint32_t bits = encode(values(row, column));
      std::memcpy(target + (row - begin) * item_bytes_, &bits, item_bytes_);
    }
    span_.region->set_known(offset_of(begin, column), (end - begin) * item_bytes_);
    device_->streams.queue.footprint().add(*span_.region, offset_of(begin, column), (end - begin) * item_bytes_, true);
  });
}

void Operand::write_guesses(const Dense& values, const Dense& twin, const Origin& origin) const {
  write(values);
  for_each_column(Part::kWhole, [&](int64_t column, int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const std::uint32_t known = ~(encode(values(row, column)) ^ encode(twin(row, column)));
      if (~known == 0) continue;
      if (span_.region->host_visible) return device_->report.add(*origin);
      std::memcpy(span_.region->track_known() + offset_of(row, column), &known, item_bytes_);
      for (int64_t i = 0; i < item_bytes_; ++i) span_.region->set_origin(offset_of(row, column) + i, origin);
    }
  });
}

void Operand::leave_out(double multiplications) const {
  // About as many as the stand-ins do in the time of one warp instruction.
  constexpr double kMultiplicationsPerInstruction = 256;
  if (span_.region != nullptr)
    device_->rehearsal.leave_out(*span_.region,
                                 static_cast<std::uint64_t>(multiplications / kMultiplicationsPerInstruction));
}

void submit_library_work(Device& device, const char* function, cudaStream_t stream, Work work) {
  if (device.rehearsal.is_on()) device.rehearsal.list(function);
  if (device.rehearsal.is_dry()) return;
  device.streams.submit(stream, function, [&device, function, work = std::move(work)] {
    ++device.report.counts.library_calls;
    try {
      work();
    } catch (const Abort& abort) {
      Finding finding = abort.finding();
      finding.kernel = function;
      device.fail(finding);
    }
  });
}

}  // namespace quantcheck::sim
