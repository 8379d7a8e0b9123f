// What today's loaders make of a checkpoint. `ci/full loaders` holds these rules to the loaders' own code.
#pragma once

#include "checkpoint/checkpoint.hpp"

namespace quantcheck {

struct LoaderVerdict {
  enum Kind : std::uint8_t {
    kLoads,
    kRefuses,
    kMisreads,  // It raises no error, and computes something else.
    kUntried,
  };

  const char* loader;
  const char* version;
  Kind kind;
  std::string reason;

  [[nodiscard]] const char* kind_name() const { return std::array{"loads", "refuses", "misreads", "untried"}.at(kind); }
};

std::vector<LoaderVerdict> loader_verdicts(const Checkpoint& checkpoint);

// `transformers` gives random weights to each layer whose format or name it does not know, and goes on. A value of this
// key that it does not know makes it stop, and GPTQModel with it. The exllamas ignore the key, and so does vLLM in a
// model with experts.
void set_stop_for_transformers(nlohmann::ordered_json& config, bool is_needed);

}  // namespace quantcheck
