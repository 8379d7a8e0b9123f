// The input is PTX text. It is parsed, and each of its entries is decoded.
#include <algorithm>
#include <cctype>
#include <random>

#include "fuzz/ptx_seeds.hpp"
#include "simulator/program/program.hpp"

namespace quantcheck::sim {
namespace {

void decode_entry(const ptx::Module& module, const ptx::Function& entry) {
  constexpr std::uint64_t kAnyAddress = std::uint64_t{1} << 40;
  compile(module, entry, [](const ptx::Variable& /*variable*/) { return kAnyAddress; });
}

template <class Step>
void allow_refusal(Step step) {
  try {
    step();
  } catch (const Abort&) {  // NOLINT(bugprone-empty-catch): the way to refuse.
  }
}

void decode_module(std::string_view text) {
  allow_refusal([&] {
    const ptx::Module module = ptx::parse_module(text);
    for (const auto& named : module.entries) allow_refusal([&] { decode_entry(module, named.second); });
  });
}

// The position and length of the name, number or modifier at a random place. Between words it is the one character.
std::pair<std::size_t, std::size_t> random_word(std::string_view text, std::minstd_rand& random) {
  const auto is_in_word = [&](std::size_t i) { return std::isalnum(static_cast<unsigned char>(text[i])) != 0; };
  std::size_t begin = random() % text.size();
  std::size_t end = begin + 1;
  if (!is_in_word(begin)) return {begin, 1};
  while (begin > 0 && is_in_word(begin - 1)) --begin;
  while (end < text.size() && is_in_word(end)) ++end;
  return {begin, end - begin};
}

// Changed bytes nearly always stop in the parser. A whole word in place of another mostly gets through to the decoder.
std::string with_one_word_replaced(std::string text, std::minstd_rand& random) {
  const std::array sources{kPtxOpening, kPtxOddWords, kPtxBodies[random() % kPtxBodies.size()]};
  const std::string_view source = sources[random() % sources.size()];
  const auto [from, from_length] = random_word(source, random);
  const auto [to, to_length] = random_word(text, random);
  return text.replace(to, to_length, source.substr(from, from_length));
}

}  // namespace
}  // namespace quantcheck::sim

// NOLINTBEGIN(readability-identifier-naming)
extern "C" std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t capacity);

extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t capacity, unsigned seed) {
  std::minstd_rand random(seed);
  if (size == 0 || random() % 3 == 0) return LLVMFuzzerMutate(data, size, capacity);
  return quantcheck::sim::with_one_word_replaced({data, size}, random).copy(data, capacity);
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  quantcheck::sim::decode_module({data, size});
  return 0;
}
// NOLINTEND(readability-identifier-naming)
