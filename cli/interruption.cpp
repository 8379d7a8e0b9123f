#include "cli/interruption.hpp"

#include <semaphore.h>

#include <csignal>
#include <thread>

#include "io/temporary.hpp"

namespace quantcheck::cli {
namespace {

sem_t signal_arrived;
std::atomic<int> ending_signal = 0;

// A handler may not touch files, so it wakes a thread that does.
void on_ending_signal(int number) {
  Temporary::stop_all();
  ending_signal = number;
  sem_post(&signal_arrived);
}

void end_on_signal() {
  TEMP_FAILURE_RETRY(sem_wait(&signal_arrived));
  Temporary::remove_all();
  std::signal(ending_signal, SIG_DFL);
  std::raise(ending_signal);
}

}  // namespace

void clean_up_when_interrupted() {
  sem_init(&signal_arrived, 0, 0);
  std::thread(end_on_signal).detach();
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE, SIGXFSZ}) {
    // One that is ignored, as under nohup, stays so.
    if (std::signal(number, SIG_IGN) != SIG_IGN) std::signal(number, on_ending_signal);
  }
}

}  // namespace quantcheck::cli
