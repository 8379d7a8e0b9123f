// Between the C structs of library.h and our own types. No exception crosses that line.
#pragma once

#include <nlohmann/json.hpp>
#include <quantcheck/library.h>

#include <functional>

#include "io/files.hpp"
#include "reference/tensor.hpp"

namespace quantcheck::api {

struct Reply {
  nlohmann::ordered_json document = nlohmann::ordered_json::object();
  TensorMap tensors;
};

// Parses the options, and turns what `body` returns or throws into an answer.
const qc_answer* answer(const char* options, const std::function<Reply(const nlohmann::ordered_json& options)>& body);

// Throws Unsupported if the hook gives no answer.
Reply ask_hook(qc_hook* hook, Reply question);
// Without a struct, or for members that its author does not know, they are null.
qc_hooks read_hooks(const qc_hooks* given);

TensorSpec spec_of(const qc_tensor& tensor);
TensorMap copy_tensors(const qc_tensor* const* tensors, std::size_t count);

// An option of the wrong type is an error that names it.
template <class T>
T option_or(const nlohmann::ordered_json& options, const char* name, const T& otherwise) {
  if (!options.contains(name)) return otherwise;
  return reading(name, [&] { return options.at(name).get<T>(); });
}

// Throws for a negative one, which JSON's own conversion would wrap around.
std::uint64_t seed_option(const nlohmann::ordered_json& options);

}  // namespace quantcheck::api
