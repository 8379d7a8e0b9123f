#include "device/runner/local_timed_kernel.hpp"

#include <algorithm>
#include <numeric>

#include "device/guarded_buffer.hpp"
#include "device/steps.hpp"

namespace quantcheck {
namespace {

// Of the middle half. One call may meet a disturbance, and a median would be only as fine as the device's timer.
double interquartile_mean(std::vector<double> values) {
  std::ranges::sort(values);
  const Index quarter = std::ssize(values) / 4;
  const double sum = std::accumulate(values.begin() + quarter, values.end() - quarter, 0.0);
  return sum / static_cast<double>(std::ssize(values) - 2 * quarter);
}

class LocalTimedKernel : public TimedKernel {
 public:
  LocalTimedKernel(Backend& backend, const qc_kernel& kernel, Job job, const Rotation& rotation)
      : backend_(&backend), kernel_(&kernel), job_(std::move(job)) {
    CallFrame unbound(job_);
    unbound.call.stream = backend.stream();
    const Planned plan = plan_step(kernel, unbound);
    if (plan.refusal) throw TimingFailure({.refusal = plan.refusal});
    backend.configure(job_.seed, instruction_budget(kernel.contract, job_));
    workspace_ = &allocate("workspace", plan.workspace_bytes);
    for (Index i = 0; i < rotation.copies; ++i) add_copy(rotation, plan);
    for (const Copy& copy : copies_) prepare(copy);
  }

  void replace(const std::string& input, const Tensor& value) override {
    const std::size_t i = std::ranges::find(job_.arguments, input, &Argument::name) - job_.arguments.begin();
    job_.arguments.at(i).value = value;
    if (!rotated_[i]) return copies_[0].tensors[i]->write(job_.arguments[i]);
    for (const Copy& copy : copies_) {
      copy.tensors[i]->write(job_.arguments[i]);
      prepare(copy);
    }
  }

  Timing time(Mode mode, Index calls, Queuing queuing) override {
    if (mode == Mode::kGraph && graph_calls_ != calls) {
      graph_ = backend_->capture([&] { enqueue(0, calls, 1); });
      graph_calls_ = calls;
      backend_->synchronise();
    }
    const Index stride = mode == Mode::kWarm ? 0 : 1;
    const Index first = mode == Mode::kGraph ? 0 : latest_ + stride;
    reset(first, calls, stride);
    Timing timing;
    if (mode == Mode::kGraph) {
      timing = time_work(graph_, queuing);
    } else if (mode == Mode::kLone) {
      timing = time_singly(first, calls, queuing);
    } else {
      timing = time_work([&] { enqueue(first, calls, stride); }, queuing);
    }
    backend_->end_sample(timing);
    return timing;
  }

  Counts count() override {
    reset(latest_ + 1, 1, 1);
    const Copy& copy = copy_at(latest_);
    std::vector<const std::byte*> watched{copy.prepared->data()};
    for (std::size_t i = 0; i < rotated_.size(); ++i) {
      if (rotated_[i]) watched.push_back(copy.tensors[i]->data());
    }
    return backend_->count([&] { run_step(*kernel_, copy.frame); }, watched);
  }

  TensorMap outputs() override {
    for (const GuardedBuffer& buffer : buffers_) {
      if (const std::optional<Finding> stray = buffer.check_guards()) throw TimingFailure({.findings = {*stray}});
    }
    TensorMap tensors;
    for (std::size_t i = 0; i < job_.arguments.size(); ++i) {
      const Argument& argument = job_.arguments[i];
      if (argument.role != Role::kInput) tensors[argument.name] = copy_at(latest_).tensors[i]->read(argument);
    }
    return tensors;
  }

  Index bytes() override { return bytes_; }

 private:
  struct Copy {
    explicit Copy(const Job& job) : frame(job) {}

    CallFrame frame;
    std::vector<GuardedBuffer*> tensors;  // One for each argument; its own or the first copy's.
    GuardedBuffer* prepared = nullptr;
  };

  GuardedBuffer& allocate(const std::string& name, Index size) {
    if (copies_.size() <= 1) bytes_ += size;
    return buffers_.emplace_back(*backend_, name, size);
  }

  void add_copy(const Rotation& rotation, const Planned& plan) {
    Copy& copy = copies_.emplace_back(job_);
    const bool is_first = copies_.size() == 1;
    for (std::size_t i = 0; i < job_.arguments.size(); ++i) {
      const Argument& argument = job_.arguments[i];
      if (is_first) rotated_.push_back(std::ranges::count(rotation.tensors, argument.name) != 0);
      const bool own = is_first || rotated_[i];
      copy.tensors.push_back(own ? &allocate(argument.name, extent_in_bytes(argument)) : copies_[0].tensors[i]);
      if (own && argument.role != Role::kOutput) copy.tensors[i]->write(argument);
      copy.frame.bind(i, copy.tensors[i]->data());
    }
    copy.prepared = &allocate("prepared", plan.prepared_bytes);
    copy.frame.call.stream = backend_->stream();
    copy.frame.call.prepared = copy.prepared->data();
    copy.frame.call.workspace = workspace_->data();
  }

  void prepare(const Copy& copy) {
    prepare_step(*kernel_, copy.frame);
    backend_->synchronise();
  }

  [[nodiscard]] const Copy& copy_at(Index turn) const { return copies_[turn % copies_.size()]; }

  void reset(Index first, Index calls, Index stride) {
    latest_ = first + (calls - 1) * stride;
    workspace_->poison(kPoisons[0]);
    for (std::size_t i = 0; i < job_.arguments.size(); ++i) {
      const Argument& argument = job_.arguments[i];
      if (argument.role == Role::kOutput) copy_at(latest_).tensors[i]->poison(kPoisons[0]);
      for (Index turn = first; argument.role == Role::kInOut && turn <= latest_; ++turn)
        copy_at(turn).tensors[i]->write(argument);
    }
  }

  void enqueue(Index first, Index calls, Index stride) const {
    for (Index call = 0; call < calls; ++call) run_step(*kernel_, copy_at(first + call * stride).frame);
  }

  [[nodiscard]] Timing time_work(const Backend::Work& work, Queuing queuing) const {
    return queuing == Queuing::kHeld ? backend_->time_held(work) : backend_->time(work);
  }

  [[nodiscard]] Timing time_singly(Index first, Index calls, Queuing queuing) const {
    Timing total{.was_held = true};
    std::vector<double> seconds;
    Index with_work_left = 0;
    for (Index turn = first; turn < first + calls; ++turn) {
      const Timing one = time_work([&] { enqueue(turn, 1, 1); }, queuing);
      seconds.push_back(one.seconds);
      total.host_seconds += one.host_seconds;
      total.was_held = total.was_held && one.was_held;
      if (one.work_left) ++with_work_left;
    }
    total.seconds = interquartile_mean(std::move(seconds)) * static_cast<double>(calls);
    // On a GPU, one late answer from the driver would look the same.
    total.work_left = 2 * with_work_left >= calls;
    return total;
  }

  Backend* backend_;
  const qc_kernel* kernel_;
  Job job_;
  std::deque<GuardedBuffer> buffers_;
  GuardedBuffer* workspace_ = nullptr;
  std::deque<Copy> copies_;
  std::vector<bool> rotated_;  // By argument.
  Index bytes_ = 0;
  Index latest_ = 0;  // The turn of the latest call.
  Backend::Work graph_;
  Index graph_calls_ = 0;
};

}  // namespace

std::unique_ptr<TimedKernel> make_local_timed_kernel(Backend& backend, const qc_kernel& kernel, Job job,
                                                     const Rotation& rotation) {
  return std::make_unique<LocalTimedKernel>(backend, kernel, std::move(job), rotation);
}

}  // namespace quantcheck
