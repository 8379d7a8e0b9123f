#include "api/exchange.hpp"

#include <cstring>
#include <deque>

#include "device/plugin.hpp"
#include "reference/errors.hpp"

namespace quantcheck::api {
namespace {

struct OwnedAnswer : qc_answer {
  OwnedAnswer(Status outcome, std::string said, TensorMap results = {})
      : qc_answer{sizeof(qc_answer), static_cast<int32_t>(outcome)},
        text_(std::move(said)),
        tensors_(std::move(results)) {
    for (auto& [name, tensor] : tensors_) {
      const Shape& shape = tensor.shape();
      list_.push_back(&views_.emplace_back(qc_tensor{
          sizeof(qc_tensor), name.c_str(), tensor.bytes().data(), static_cast<int32_t>(tensor.dtype()),
          static_cast<int32_t>(shape.size()), shape.data(), strides_.emplace_back(dense_strides(shape)).data()}));
    }
    text = text_.c_str();
    tensors = list_.data();
    tensor_count = list_.size();
  }

 private:
  std::string text_;
  TensorMap tensors_;
  std::deque<Shape> strides_;
  std::deque<qc_tensor> views_;
  std::vector<const qc_tensor*> list_;
};

}  // namespace

const qc_answer* answer(const char* options, const std::function<Reply(const nlohmann::ordered_json&)>& body) {
  try {
    Reply reply = body(
        reading("the options", [&] { return nlohmann::ordered_json::parse(options == nullptr ? "{}" : options); }));
    return new OwnedAnswer(Status::kPassed,
                           reply.document.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace),
                           std::move(reply.tensors));
  } catch (const Unsupported& error) {
    return new OwnedAnswer(Status::kUnchecked, error.what());
  } catch (const std::bad_alloc&) {
    return new OwnedAnswer(Status::kUnchecked, "out of memory");
  } catch (const std::exception& error) {
    return new OwnedAnswer(Status::kBadInput, error.what());
  }
}

Reply ask_hook(qc_hook* hook, Reply question) {
  const OwnedAnswer asked(Status::kPassed, question.document.dump(), std::move(question.tensors));
  qc_answer given{sizeof(qc_answer), QC_INTERRUPTED};
  hook(asked.text, asked.tensors, asked.tensor_count, &given);
  if (given.status != 0 || given.text == nullptr) throw Unsupported("the check was interrupted");
  return {nlohmann::ordered_json::parse(given.text), copy_tensors(given.tensors, given.tensor_count)};
}

qc_hooks read_hooks(const qc_hooks* given) {
  qc_hooks hooks{};
  if (given != nullptr) std::memcpy(&hooks, given, std::min(given->struct_size, sizeof(hooks)));
  return hooks;
}

TensorSpec spec_of(const qc_tensor& tensor) {
  static_assert(QC_BOOL == static_cast<int>(DType::kBool) && QC_U64 == static_cast<int>(DType::kU64));
  const bool is_narrow = tensor.dtype == QC_F8_E4M3 || tensor.dtype == QC_F8_E5M2 || tensor.dtype == QC_F8_E8M0;
  require(is_narrow || (tensor.dtype >= QC_U8 && tensor.dtype <= QC_U64), "the tensor '{}' has the unknown type {}",
          tensor.name, tensor.dtype);
  return {static_cast<DType>(tensor.dtype), Shape(tensor.shape, tensor.shape + tensor.rank)};
}

TensorMap copy_tensors(const qc_tensor* const* tensors, std::size_t count) {
  TensorMap copies;
  for (const qc_tensor* tensor : std::span(tensors, count)) {
    const std::span<std::byte> bytes = (copies[tensor->name] = Tensor(spec_of(*tensor))).bytes();
    std::copy_n(static_cast<const std::byte*>(tensor->data), bytes.size(), bytes.begin());
  }
  return copies;
}

std::uint64_t seed_option(const nlohmann::ordered_json& options) {
  const auto seed = options.value("seed", nlohmann::ordered_json(std::uint64_t{1}));
  require(seed.is_number_unsigned(), "seed must be a whole number from 0 to 2^64 - 1, not {}", seed.dump());
  return seed;
}

extern "C" void qc_free_answer(const qc_answer* answer) { delete static_cast<const OwnedAnswer*>(answer); }

}  // namespace quantcheck::api
