// A conversion from its first stage to its last, or from wherever it was stopped (docs/pipeline.md).
#pragma once

#include "quant/convert/job_folder.hpp"
#include "quant/convert/options.hpp"
#include "quant/remote/dispatcher.hpp"

namespace quantcheck::quant {

struct ConvertRequest {
  std::filesystem::path out_dir;
  nlohmann::json given = nlohmann::json::object();  // Those of ConvertOptions that the user named.
  bool no_resume = false;
  bool allows_misread = false;  // Whether to write a model that its format's only loader gets wrong.
  std::function<void(const std::string&)> say;
  std::function<void(const std::string&)> warn;
  std::function<void(const std::string& step, double share_done)> on_progress;
  // Sees the kernels of a job that is resumed, before anything is done with them. It may throw.
  std::function<void(const std::vector<std::string>& kernels)> on_stored_kernels;
};

class Conversion {
 public:
  // Opens the job, or gets ready for a new one. All that can be known to be wrong is an InputError here, and no file is
  // removed before run().
  Conversion(ConvertRequest request, const TextHelper& helper);

  [[nodiscard]] const ConvertOptions& options() const { return options_; }
  [[nodiscard]] std::filesystem::path destination() const;  // Of the model.
  // All that it reads or writes, apart from the model's weights and configs and the work files.
  [[nodiscard]] std::set<std::filesystem::path> files() const;
  // That of the run before, if there was one.
  [[nodiscard]] std::optional<DeviceKind> earlier_device() const { return job_.state.device; }

  // Returns the report.
  nlohmann::ordered_json run(Runtime& runtime, Dispatcher& dispatcher);

 private:
  void resume(const TextHelper& helper);
  void require_same_job(const TextHelper& helper);
  void require_a_loader() const;
  void migrate();
  void get_ready(const TextHelper& helper);
  void begin();
  ConvertOptions resolve(const TextHelper& helper);
  [[nodiscard]] JobState::Digests digest_inputs() const;
  [[nodiscard]] std::set<std::filesystem::path> inputs() const;
  [[nodiscard]] std::filesystem::path measurement_file() const;

  [[nodiscard]] bool is_at(JobStage stage) const { return job_.state.stage == stage; }
  [[nodiscard]] std::size_t next_module() const { return job_.state.next_module; }
  void move_to(JobStage stage, std::size_t module = 0);
  void show_progress() const;

  [[nodiscard]] TokenRows read_tokens(const char* name) const;
  [[nodiscard]] std::filesystem::path states_file(std::size_t module) const;
  // By the name of the tokens that each begins from.
  using NamedStreams = std::map<std::string, States*>;
  void restore(const NamedStreams& streams) const;
  void finish_module(const NamedStreams& streams);

  void measure(Runtime& runtime, Dispatcher& dispatcher);
  void optimize();
  void quantize(Runtime& runtime, Dispatcher& dispatcher);
  [[nodiscard]] nlohmann::ordered_json make_report() const;

  ConvertRequest request_;
  JobFolder job_;
  std::unique_ptr<const Model> model_;
  ConvertOptions options_;
  bool is_new_ = false;
  TensorMap new_tokens_;
  nlohmann::ordered_json new_strategy_;
};

}  // namespace quantcheck::quant
