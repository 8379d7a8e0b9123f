// One process in which kernels run, so that a crash or a hang is a finding and not the end of the run.
#pragma once

#include <chrono>

#include "device/installation.hpp"
#include "device/process.hpp"
#include "device/wire.hpp"

namespace quantcheck {

class RunnerProcess {
 public:
  struct Setup {
    Installation installation;
    DeviceChoice device;
    std::vector<std::string> plugins;
    std::chrono::seconds timeout;  // For each request.
    std::map<std::string, std::string> environment;
  };

  explicit RunnerProcess(Setup setup) : setup_(std::move(setup)) {}
  ~RunnerProcess() { stop(); }
  RunnerProcess(const RunnerProcess&) = delete;
  RunnerProcess& operator=(const RunnerProcess&) = delete;

  // Returns what it has found and loaded. Throws an InputError if the device or a plug-in is not there.
  Json start();
  // Starts it if it is not running. If it does not answer, the "outcome" says why.
  Json ask(Json request);

 private:
  Ending stop();

  Setup setup_;
  pid_t process_ = 0;
  int socket_ = -1;
};

}  // namespace quantcheck
