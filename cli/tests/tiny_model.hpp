// Runs the pipeline's commands on a small random model.
#pragma once

#include "cli/tests/fixture.hpp"
#include "io/safetensors.hpp"
#include "reference/matrix.hpp"

namespace quantcheck {

class TinyModel : public Program {
 protected:
  // See make_tiny_model.cpp.
  void make(const std::string& config = "{}") const {
    ASSERT_THAT(execute({{built_program("make_tiny_model"), scratch / "", config}}), Ends(0, ""));
  }

  // On the CPU, unless the arguments say otherwise.
  Transcript run(const Arguments& arguments, std::map<std::string, std::string> environment = {}) const {
    environment.emplace("QUANTCHECK_DEVICE", "cpu");
    std::filesystem::remove(report);  // It may be of another command.
    return quantcheck(arguments + Arguments{"--json", report}, environment);
  }
  // The report of a command that must succeed.
  nlohmann::ordered_json succeed(const Arguments& arguments,
                                 const std::map<std::string, std::string>& environment = {}) const {
    const Transcript transcript = run(arguments, environment);
    if (transcript.status != 0) throw std::runtime_error(transcript.text);
    return read_json(report);
  }

  [[nodiscard]] Arguments convert(const Arguments& options = {}, const std::string& name = "out") const {
    return Arguments{"convert", "-i", model, "-c", tokens, "-o", scratch / name} + options;
  }
  [[nodiscard]] Arguments score(const std::string& folder, const Arguments& options = {}) const {
    return Arguments{"perplexity", folder, "--text", tokens} + options;
  }
  double divergence(const std::string& folder) const {
    return succeed(score(folder, {"--against", model})).at("kl_divergence");
  }

  static void edit_tensors(const std::string& file, const std::function<void(TensorMap&)>& edit) {
    TensorMap tensors = SafetensorsFile(file).read_all();
    edit(tensors);
    write_file_atomically(file, serialize_safetensors(tensors, {}));
  }
  static void edit_json(const std::string& file, const std::function<void(nlohmann::ordered_json&)>& edit) {
    nlohmann::ordered_json document = read_json(file);
    edit(document);
    write_json(file, document);
  }

  std::string model = scratch / "model";
  std::string weights = scratch / "model/model.safetensors";
  std::string tokens = scratch / "tokens.safetensors";
  std::string out = scratch / "out";
  std::string converted = scratch / "out/model";
};

}  // namespace quantcheck
