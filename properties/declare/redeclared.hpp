// A kernel under another declaration than its own. A declaration never reaches the kernel, so a job that has run once
// is answered from memory, under whichever declaration it comes again.
#pragma once

#include <map>
#include <mutex>

#include "device/subject.hpp"

namespace quantcheck {

class RememberedRuns {
 public:
  explicit RememberedRuns(Subject& kernel) : subject_(&kernel) {}

  [[nodiscard]] Subject& subject() const { return *subject_; }
  Outcome run(const Job& job);

 private:
  Subject* subject_;
  std::mutex mutex_;
  std::map<std::size_t, Outcome> outcomes_;  // By a hash of the job.
};

class Redeclared : public Subject {
 public:
  // `runs` must outlive it.
  Redeclared(RememberedRuns& runs, const std::string& arithmetic);

  [[nodiscard]] Abilities abilities() const override { return runs_->subject().abilities(); }
  Outcome run(const Job& job) override { return runs_->run(job); }
  std::vector<DryRun> run_dry(const std::vector<Job>& jobs) override { return runs_->subject().run_dry(jobs); }
  [[nodiscard]] std::vector<std::string> functions() const override { return runs_->subject().functions(); }

 private:
  RememberedRuns* runs_;
};

}  // namespace quantcheck
