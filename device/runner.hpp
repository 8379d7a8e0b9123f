// Kernels run in another process, so that a crash or a hang is a finding and not the end of the run.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <chrono>
#include <memory>

#include "device/installation.hpp"
#include "device/process.hpp"
#include "device/rig.hpp"
#include "device/subject.hpp"

namespace quantcheck {

struct RunnerOptions {
  Installation installation;
  std::string device = "auto";
  std::vector<std::string> plugins;
  std::chrono::seconds timeout{600};               // For each case.
  std::map<std::string, std::string> environment;  // Such as the settings that sim.h names.
};

class Runner {
 public:
  // Throws an InputError if the device or a plug-in is not there.
  explicit Runner(RunnerOptions options);
  ~Runner() { stop(); }
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  [[nodiscard]] const std::string& device() const { return options_.device; }  // Never "auto".
  [[nodiscard]] const std::string& gpu_name() const { return gpu_name_; }
  [[nodiscard]] const std::vector<std::unique_ptr<Subject>>& subjects() const { return subjects_; }

  Outcome run(std::size_t kernel, const Job& job);
  std::vector<FunctionCoverage> take_coverage() const;
  // Throws a RigFailure. The rig must not outlive the runner.
  std::unique_ptr<Rig> open_rig(const Subject& subject, const Job& job, const Rotation& rotation);

 private:
  std::vector<KernelInfo> start();
  Ending stop();
  [[nodiscard]] bool has_several_foreign_plugins() const;
  Outcome run_apart(std::size_t kernel, const Job& job);
  // If the runner does not answer, the "outcome" says why.
  nlohmann::ordered_json ask(const nlohmann::ordered_json& request);

  RunnerOptions options_;
  std::string gpu_name_;
  std::vector<std::unique_ptr<Subject>> subjects_;
  pid_t process_ = 0;
  int socket_ = -1;
  std::unique_ptr<Runner> apart_;  // Has only the plug-in that run_apart ran last.
};

}  // namespace quantcheck
