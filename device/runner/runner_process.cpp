#include "device/runner/runner_process.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <utility>

#include "reference/errors.hpp"

namespace quantcheck {

Json RunnerProcess::start() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw std::system_error(errno, std::generic_category(), "socketpair");
  // What a plug-in prints must not mix with a report.
  process_ = start_process({{setup_.installation.program, "runner"},
                            setup_.environment,
                            {{STDOUT_FILENO, STDERR_FILENO}, {kRunnerSocket, ends[1]}}});
  close(ends[1]);
  socket_ = ends[0];

  Json request{{"plugins", setup_.plugins}};
  if (setup_.device) request["device"] = *setup_.device;
  send_message(socket_, std::move(request));
  std::optional<Json> answer = receive_message(socket_, setup_.timeout);
  if (!answer) reject("while it loaded the plug-ins, the runner {}", stop().describe());
  if (answer->contains("error")) {
    stop();
    reject("{}", answer->at("error").get<std::string>());
  }
  return std::move(*answer);
}

// It gets a moment to end by itself, in which sanitizers and profilers write their reports.
Ending RunnerProcess::stop() {
  constexpr int kGraceMilliseconds = 5000;
  if (process_ == 0) return {};
  shutdown(socket_, SHUT_WR);
  pollfd closed{.fd = socket_, .events = POLLRDHUP};
  if (TEMP_FAILURE_RETRY(poll(&closed, 1, kGraceMilliseconds)) == 0) kill(process_, SIGKILL);
  close(socket_);
  return wait_for(std::exchange(process_, 0));
}

Json RunnerProcess::ask(Json request) {
  const auto failed = [](Finding finding) {
    return Json{{"outcome", to_wire(Outcome{.findings = {std::move(finding)}})}};
  };
  if (process_ == 0) start();
  send_message(socket_, std::move(request));
  const auto deadline = std::chrono::steady_clock::now() + setup_.timeout;
  std::optional<Json> answer = receive_message(socket_, setup_.timeout);
  if (!answer && std::chrono::steady_clock::now() >= deadline) {
    kill(process_, SIGKILL);
    stop();
    return failed({FindingKind::kHang, fmt::format("the case has not ended after {} s", setup_.timeout.count())});
  }
  if (!answer) return failed({FindingKind::kCrash, "the process that ran the kernel " + stop().describe()});
  if (answer->contains("error")) {
    stop();
    return failed({FindingKind::kRunnerFailed, answer->at("error"), Status::kUnchecked});
  }
  if (answer->at("spoiled")) stop();
  return std::move(*answer);
}

}  // namespace quantcheck
