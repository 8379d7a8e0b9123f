#include "device/runner.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <system_error>

#include "device/remote_rig.hpp"
#include "device/wire.hpp"
#include "reference/errors.hpp"

namespace quantcheck {
namespace {

class RunnerSubject : public Subject {
 public:
  RunnerSubject(KernelInfo info, Runner& runner, std::size_t index)
      : Subject(std::move(info)), runner_(&runner), index_(index) {}
  Outcome run(const Job& job) override { return runner_->run(index_, job); }
  std::vector<FunctionCoverage> take_coverage() override {
    return info().device == "sim" ? runner_->take_coverage() : Subject::take_coverage();
  }

 private:
  Runner* runner_;
  std::size_t index_;
};

}  // namespace

Runner::Runner(RunnerOptions options) : options_(std::move(options)) {
  for (KernelInfo& info : start())
    subjects_.push_back(std::make_unique<RunnerSubject>(std::move(info), *this, subjects_.size()));
}

std::vector<KernelInfo> Runner::start() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw std::system_error(errno, std::generic_category(), "socketpair");
  // What a plug-in prints must not mix with a report.
  process_ = start_process({{options_.installation.program, "runner"},
                            options_.environment,
                            {{STDOUT_FILENO, STDERR_FILENO}, {kRunnerSocket, ends[1]}}});
  close(ends[1]);
  socket_ = ends[0];

  send_message(socket_, {{"device", options_.device}, {"plugins", options_.plugins}});
  const std::optional<Json> answer = receive_message(socket_, options_.timeout);
  if (!answer) reject("while it loaded the plug-ins, the runner {}", stop().describe());
  if (answer->contains("error")) {
    stop();
    reject("{}", answer->at("error").get<std::string>());
  }
  options_.device = answer->at("device");
  gpu_name_ = answer->at("gpu");
  std::vector<KernelInfo> kernels;
  for (const Json& kernel : answer->at("kernels")) kernels.push_back(kernel_from_wire(kernel));
  return kernels;
}

// It gets a moment to end by itself, in which sanitizers and profilers write their reports.
Ending Runner::stop() {
  constexpr int kGraceMilliseconds = 5000;
  if (process_ == 0) return {};
  shutdown(socket_, SHUT_WR);
  pollfd closed{.fd = socket_, .events = POLLRDHUP};
  if (TEMP_FAILURE_RETRY(poll(&closed, 1, kGraceMilliseconds)) == 0) kill(process_, SIGKILL);
  close(socket_);
  return wait_for(std::exchange(process_, 0));
}

std::vector<FunctionCoverage> Runner::take_coverage() const {
  if (apart_) return apart_->take_coverage();
  std::vector<FunctionCoverage> functions;
  if (process_ == 0) return functions;
  send_message(socket_, {{"coverage", true}});
  const Json answer = receive_message(socket_, options_.timeout).value_or(Json::array());
  for (const Json& entry : answer) functions.push_back({entry.at(0), entry.at(1), entry.at(2)});
  std::ranges::sort(functions, {}, &FunctionCoverage::function);
  return functions;
}

Json Runner::ask(const Json& request) {
  const auto failed = [](Finding finding) {
    return Json{{"outcome", to_wire(Outcome{.findings = {std::move(finding)}})}};
  };
  if (process_ == 0) start();
  send_message(socket_, request);
  const auto deadline = std::chrono::steady_clock::now() + options_.timeout;
  std::optional<Json> answer = receive_message(socket_, options_.timeout);
  if (!answer && std::chrono::steady_clock::now() >= deadline) {
    kill(process_, SIGKILL);
    stop();
    return failed({"hang", fmt::format("the case has not ended after {} s", options_.timeout.count())});
  }
  if (!answer) return failed({"crash", "the process that ran the kernel " + stop().describe()});
  if (answer->contains("error")) {
    stop();
    return failed({"runner_failed", answer->at("error"), Status::kUnchecked});
  }
  if (answer->at("spoiled")) stop();
  return std::move(*answer);
}

bool Runner::has_several_foreign_plugins() const {
  return std::ranges::count_if(options_.plugins, [&](const std::filesystem::path& plugin) {
           return plugin.parent_path() != options_.installation.libraries();
         }) > 1;
}

// In one process, the loader gives plug-ins one copy of each exported inline variable, or template's static, of the
// same name. A wrong table in one could then hide behind the right one in another.
Outcome Runner::run_apart(std::size_t kernel, const Job& job) {
  const std::string& plugin = subjects_[kernel]->info().plugin;
  if (!apart_ || apart_->options_.plugins.front() != plugin) {
    RunnerOptions options = options_;
    options.plugins = {plugin};
    apart_.reset();
    apart_ = std::make_unique<Runner>(std::move(options));
  }
  const auto first = std::ranges::find(subjects_, plugin, [](const auto& subject) { return subject->info().plugin; });
  return apart_->run(kernel - static_cast<std::size_t>(first - subjects_.begin()), job);
}

Outcome Runner::run(std::size_t kernel, const Job& job) {
  if (has_several_foreign_plugins()) return run_apart(kernel, job);
  return outcome_from_wire(ask({{"kernel", kernel}, {"job", to_wire(job)}}).at("outcome"));
}

std::unique_ptr<Rig> Runner::open_rig(const Subject& subject, const Job& job, const Rotation& rotation) {
  const auto kernel = std::ranges::find(subjects_, &subject, &std::unique_ptr<Subject>::get) - subjects_.begin();
  return open_remote_rig(
      [this, kernel](Json request) {
        request["kernel"] = kernel;
        return ask(request);
      },
      job, rotation);
}

}  // namespace quantcheck
