// Host kernels for exllama.shuffle: a correct one, and ones that break the plug-in rules in ways that need no CUDA.
#include <quantcheck/kernel.hpp>

#include <chrono>
#include <csignal>
#include <span>
#include <thread>

namespace {

std::span<uint32_t> words_of(const qc::Call& call) {
  return {call.data<uint32_t>("qweight"), static_cast<size_t>(call.integer("k") / 8 * call.integer("n"))};
}

void shuffle(const qc::Call& call) {
  for (uint32_t& word : words_of(call)) {
    uint32_t shuffled = 0;
    for (int i = 0; i < 8; ++i) shuffled |= (word >> 4 * i & 0xf) << 4 * (i / 2 + i % 2 * 4);
    word = shuffled;
  }
}

qc::Kernel on_host(const char* name, void (*run)(const qc::Call&), const char* accepts = nullptr,
                   qc::Plan (*plan)(const qc::Call&) = nullptr) {
  return {.name = name, .contract = "exllama.shuffle", .accepts = accepts, .target = QC_HOST, .plan = plan, .run = run};
}

qc::Plan refuse_wide(const qc::Call& call) {
  if (call.integer("n") > 64) throw qc::Refusal("too wide");
  return {};
}

void spoil_one_bit_when_large(const qc::Call& call) {
  shuffle(call);
  if (call.integer("k") > 64 && call.integer("n") > 32) words_of(call).back() ^= 1;
}

void count_weights_in_32_bits(const qc::Call& call) {
  const auto weights = static_cast<int32_t>(call.integer("k") * call.integer("n"));
  if (weights > 0) shuffle(call);
}

void write_past_the_end(const qc::Call& call) {
  shuffle(call);
  *words_of(call).end() = 0;
}

// Right on its first call, and from then on only repeats that answer.
void repeat_first_answer(const qc::Call& call) {
  static std::vector<uint32_t> first;
  shuffle(call);
  if (first.empty()) first.push_back(words_of(call)[0]);
  words_of(call)[0] = first[0];
}

void use_stale_workspace(const qc::Call& call) {
  shuffle(call);
  words_of(call)[0] ^= ~*call.workspace<uint32_t>();
}

void clear_an_input(const qc::Call& call) { *call.data<uint32_t>("qweight") = 0; }

const qc::Registration kKernels[] = {
    qc::Registration(on_host("correct", shuffle)),
    qc::Registration(on_host("narrow", shuffle, "k%4096 n=96")),
    qc::Registration(on_host("refuses_some", shuffle, nullptr, refuse_wide)),
    qc::Registration(on_host("refuses_all", shuffle, "n>=128", refuse_wide)),
    qc::Registration(on_host("bad_rule", shuffle, "rows%8")),
    qc::Registration(on_host("one_bit", spoil_one_bit_when_large)),
    qc::Registration(on_host("int_count", count_weights_in_32_bits)),
    qc::Registration(on_host("idle", [](const qc::Call&) {})),
    qc::Registration(on_host("overruns", write_past_the_end)),
    qc::Registration(on_host("caches", repeat_first_answer)),
    qc::Registration(on_host("stale_workspace", use_stale_workspace, nullptr,
                             [](const qc::Call&) { return qc::Plan{.workspace_bytes = 4}; })),
    qc::Registration(on_host("crashes", [](const qc::Call&) { std::raise(SIGKILL); })),
    qc::Registration(on_host("hangs", [](const qc::Call&) { std::this_thread::sleep_for(std::chrono::hours(1)); })),
    qc::Registration(on_host("throws", [](const qc::Call&) { throw std::runtime_error("no luck"); })),
    qc::Registration({.name = "changes_input", .contract = "exllama.sort", .target = QC_HOST, .run = clear_an_input}),
    qc::Registration({.name = "unknown_contract", .contract = "exllama.juggle", .target = QC_HOST, .run = shuffle}),
};

}  // namespace
