#include "device/simulation/staged_simulator.hpp"

#include <quantcheck/sim.h>

#include <cstring>
#include <deque>

#include "device/compiler/toolkit.hpp"
#include "device/guarded_buffer.hpp"
#include "device/simulation/cards.hpp"
#include "device/steps.hpp"

namespace quantcheck {

namespace {

// A buffer's bytes in one address space, and where they are in the other.
struct Move {
  std::uintptr_t from;
  std::uintptr_t to;
  std::size_t bytes;
};

void translate_pointers(std::span<std::byte> table, const std::vector<Move>& moves) {
  for (std::size_t at = 0; at + sizeof(std::uintptr_t) <= table.size(); at += sizeof(std::uintptr_t)) {
    std::uintptr_t word = 0;
    std::memcpy(&word, &table[at], sizeof(word));
    auto move = std::ranges::find_if(moves, [&](const Move& buffer) { return word - buffer.from < buffer.bytes; });
    // The pointer of an empty last group is the end of its buffer. An empty buffer's is null, and stays so.
    const auto ends_there = [&](const Move& buffer) { return buffer.bytes != 0 && word - buffer.from == buffer.bytes; };
    if (move == moves.end()) move = std::ranges::find_if(moves, ends_there);
    if (move == moves.end()) continue;
    word += move->to - move->from;
    std::memcpy(&table[at], &word, sizeof(word));
  }
}

void mark_unwritten(Backend& device, const std::byte* copy, std::span<const std::uint8_t> flags) {
  for (auto begin = std::ranges::find(flags, 1); begin != flags.end();) {
    const auto end = std::find(begin, flags.end(), 0);
    device.mark_undefined(copy + (begin - flags.begin()), end - begin);
    begin = std::find(end, flags.end(), 1);
  }
}

}  // namespace

StagedSimulator::StagedSimulator(const Installation& installation)
    : device_(make_simulator_backend(installation.simulator())), simulator_(installation.simulator()) {
  QUANTCHECK_FIND(simulator_, qc_sim_set_assembler)(find_ptxas(installation).c_str(), cache_folder().c_str());
}

CardProperties StagedSimulator::select_card(const std::string& card, const std::string& ptxas) {
  const std::string name = choose_card(card, "").card;
  QUANTCHECK_FIND(simulator_, qc_sim_set_card)(name.empty() ? "small" : name.c_str(),
                                               name.empty() ? kFullCardMultiprocessors : 0);
  if (!ptxas.empty()) QUANTCHECK_FIND(simulator_, qc_sim_set_assembler)(ptxas.c_str(), cache_folder().c_str());
  return device_->describe_card();
}

void StagedSimulator::launch_and_copy_back(PtxLaunch launch, const std::vector<StagedBuffer>& buffers) {
  std::deque<GuardedBuffer> copies;
  std::vector<Move> to_device;
  std::vector<Move> to_host;
  for (const StagedBuffer& buffer : buffers) {
    const auto original = reinterpret_cast<std::uintptr_t>(buffer.bytes.data());
    const auto copy =
        reinterpret_cast<std::uintptr_t>(copies.emplace_back(*device_, buffer.name, std::ssize(buffer.bytes)).data());
    to_device.push_back({original, copy, buffer.bytes.size()});
    to_host.push_back({copy, original, buffer.bytes.size()});
    for (const std::size_t parameter : buffer.pointers) launch.parameters.at(parameter) += copy;
  }
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    const StagedBuffer& buffer = buffers[i];
    std::vector<std::byte> contents(buffer.bytes.begin(), buffer.bytes.end());
    if (buffer.holds_pointers) translate_pointers(contents, to_device);
    device_->upload(copies[i].data(), contents);
    if (buffer.is_uninitialised) device_->mark_undefined(copies[i].data(), std::ssize(contents));
    mark_unwritten(*device_, copies[i].data(), buffer.unwritten);
  }

  device_->launch_ptx(launch);
  device_->synchronise();

  for (std::size_t i = 0; i < buffers.size(); ++i) {
    const StagedBuffer& buffer = buffers[i];
    device_->download(buffer.bytes, copies[i].data());
    if (buffer.holds_pointers) translate_pointers(buffer.bytes, to_host);
    if (!buffer.unwritten.empty())
      QUANTCHECK_FIND(simulator_, qc_sim_find_undefined)(copies[i].data(), buffer.unwritten.size(),
                                                         buffer.unwritten.data());
  }
}

void StagedSimulator::launch_in_part(PtxLaunch launch, const std::vector<StagedBuffer>& buffers) {
  std::deque<GuardedBuffer> copies;
  for (const StagedBuffer& buffer : buffers) {
    const Index bytes = buffer.bytes.empty() ? buffer.unknown_bytes : std::ssize(buffer.bytes);
    std::byte* const copy = copies.emplace_back(*device_, buffer.name, bytes).data();
    device_->upload(copy, buffer.bytes);
    mark_unwritten(*device_, copy, buffer.unwritten);
    for (const std::size_t parameter : buffer.pointers)
      launch.parameters.at(parameter) += reinterpret_cast<std::uintptr_t>(copy);
  }
  device_->launch_ptx(launch);
  device_->synchronise();
}

StagedResult StagedSimulator::attempt(const Backend::Work& work, std::uint64_t seed, std::uint64_t instruction_budget) {
  device_->configure(seed, instruction_budget);
  try {
    work();
    return {device_->take_findings(), true};
  } catch (...) {
    StagedResult failure{explain_failure(*device_, "")};
    device_->reset();
    return failure;
  }
}

StagedResult StagedSimulator::run(PtxLaunch launch, const std::vector<StagedBuffer>& buffers, std::uint64_t seed,
                                  std::uint64_t instruction_budget) {
  return attempt([&] { launch_and_copy_back(std::move(launch), buffers); }, seed, instruction_budget);
}

StagedResult StagedSimulator::sample(PtxLaunch launch, const std::vector<StagedBuffer>& buffers, std::uint64_t seed,
                                     std::uint64_t instruction_budget) {
  auto* const sample_blocks = QUANTCHECK_FIND(simulator_, qc_sim_sample_blocks);
  sample_blocks(kSampledBlocks);
  StagedResult result = attempt([&] { launch_in_part(std::move(launch), buffers); }, seed, instruction_budget);
  sample_blocks(0);
  return result;
}

}  // namespace quantcheck
