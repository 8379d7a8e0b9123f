#include "quant/model/states.hpp"

#include "checkpoint/values.hpp"

namespace quantcheck::quant {

void States::append(Tensor stream) {
  if (size() < resident_rows_) {
    resident_.push_back(engine_->upload(stream));
  } else {
    paged_.push_back(std::move(stream));
  }
}

void States::take(States others) {
  resident_.clear();
  paged_.clear();
  for (Tensor& stream : others.paged_) append(std::move(stream));
}

void States::append_embedded(const Embedding& embedding, const TokenRows& tokens) {
  for (Index row = 0; row < tokens.rows(); ++row)
    append(embedding.embed({&tokens(row, 0), static_cast<std::size_t>(tokens.cols())}));
}

Buffer States::on_device(Index row) const {
  return row < resident_rows_ ? resident_[row] : engine_->upload(paged_[row - resident_rows_]);
}

Tensor States::on_host(Index row) const {
  return row < resident_rows_ ? engine_->download(resident_[row]) : paged_[row - resident_rows_];
}

void States::advance(Decoder& decoder, Module& module) {
  for (Index row = 0; row < size(); ++row) {
    const Buffer stream = on_device(row);
    decoder.add(stream, decoder.output(module, stream));
    Tensor result = finite_output(engine_->download(stream), *module.layout, row);
    if (row >= resident_rows_) paged_[row - resident_rows_] = std::move(result);
  }
}

Tensor finite_output(Tensor stream, const ModuleLayout& module, Index row) {
  if (is_all_finite(stream)) return stream;
  throw DataError(
      DataFault::kNotFinite,
      fmt::format("{}: its output in row {} is not finite; an activation may be too large for fp16", module.key, row));
}

}  // namespace quantcheck::quant
