#include "properties/declare/candidates.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "properties/declared_pair.hpp"

namespace quantcheck {

Candidates::Candidates(const Contract& contract, const KernelInfo& kernel, const std::vector<Scalar>& dtypes)
    : contract_(&contract),
      keys_(contract.arithmetic_keys),
      takes_bfloat_(std::ranges::count(dtypes, Scalar("bf16")) != 0) {
  for (const DeclaredKey& key : keys_) {
    if (key.is_companion) continue;
    if (key.usual.empty()) steps_.push_back(key.name + "=");
    for (const KeyValue& value : key.values) std::ranges::move(key.declarations_of(value), std::back_inserter(steps_));
  }
  // With a single type, `io` is only another name for it. Atomics on y keep that name.
  if (dtypes.size() == 1) std::erase(steps_, fmt::format("{}=io", kAccumulatorKey));

  if (!has_key(kAccumulatorKey) || !has_key(kReductionKey)) return;
  first_sum_key_ = kAccumulatorKey;
  second_sum_key_ = kReductionKey;
  // Runs differ where slices of K meet in atomics.
  if (!kernel.deterministic) std::swap(first_sum_key_, second_sum_key_);
}

bool Candidates::has_key(const std::string& name) const {
  return std::ranges::count(keys_, name, &DeclaredKey::name) != 0;
}

int Candidates::looseness_of(const Candidate& candidate, std::size_t key) const {
  const std::string& value = candidate.values[key];
  return value.empty() ? kNoLooseness : keys_[key].value(value).looseness;
}

// The bound for one 16-bit type covers sums that use it twice. Only fp16's range with bf16's precision takes two keys.
bool Candidates::has_sensible_sums(const Candidate& candidate) const {
  if (first_sum_key_.empty()) return true;
  const auto value_of = [&](const std::string& key) {
    return candidate.values[std::ranges::find(keys_, key, &DeclaredKey::name) - keys_.begin()];
  };
  const std::string first = value_of(first_sum_key_);
  const std::string second = value_of(second_sum_key_);
  if (first == "i32" || second == "i32") return false;
  if (second == "f32") return true;
  return takes_bfloat_ && first != "f32" && (first == "f16") != (second == "f16");
}

Candidate Candidates::made_of(std::vector<std::string> values) const {
  Candidate candidate{.values = std::move(values)};
  std::vector<std::string> pairs;
  for (std::size_t i = 0; i < keys_.size(); ++i) {
    const DeclaredKey& key = keys_[i];
    const std::string& value = candidate.values[i];
    candidate.looseness += looseness_of(candidate, i);
    candidate.places.push_back(std::ranges::find(key.values, value, &KeyValue::name) - key.values.begin());
    if (value != key.usual) pairs.push_back(fmt::format("{}={}", key.name, value));
  }
  candidate.pairs = static_cast<int>(pairs.size());
  candidate.text = fmt::format("{}", fmt::join(pairs, " "));
  return candidate;
}

Candidate Candidates::tightest() const {
  std::vector<std::string> values;
  values.reserve(keys_.size());
  for (const DeclaredKey& key : keys_) {
    const KeyValue& least = *std::ranges::min_element(key.values, {}, &KeyValue::looseness);
    const bool keeps_default =
        key.usual.empty() || key.is_companion || key.value(key.usual).looseness == least.looseness;
    values.push_back(keeps_default ? key.usual : least.name);
  }
  return made_of(std::move(values));
}

std::optional<Candidate> Candidates::with(const Candidate& candidate, const std::string& pairs) const {
  std::vector<std::string> values = candidate.values;
  std::istringstream words(pairs);
  for (std::string word; words >> word;) {
    const DeclaredPair pair(word);
    const auto key = std::ranges::find(keys_, pair.key, &DeclaredKey::name);
    if (key == keys_.end()) return std::nullopt;
    values[key - keys_.begin()] = pair.value();
  }
  Candidate changed = made_of(std::move(values));
  try {
    if (contract_->product) contract_->product->arithmetic(changed.text, DType::kF16);
    if (contract_->chain) contract_->chain->arithmetic(changed.text, DType::kF16);
  } catch (const InputError&) {
    return std::nullopt;
  }
  return changed;
}

std::vector<Candidate> Candidates::neighbours(const Candidate& candidate) const {
  std::set<Candidate> found;
  for (const std::string& step : steps_) {
    const std::optional<Candidate> next = with(candidate, step);
    if (next && *next != candidate && has_sensible_sums(*next)) found.insert(*next);
  }
  return {found.begin(), found.end()};
}

bool Candidates::is_as_loose(const Candidate& candidate, const Candidate& other) const {
  for (std::size_t key = 0; key < keys_.size(); ++key) {
    if (looseness_of(candidate, key) < looseness_of(other, key)) return false;
  }
  return true;
}

void Candidates::learn_floors(const Witness& witness) {
  // A faulty kernel's scales would suggest ever new ones.
  constexpr int kMostFloors = 8;
  // A larger scale belongs to ordinary values.
  constexpr double kHighestFloor = 0x1p-8;
  if (!contract_->rounding || !contract_->rounding->quantization || learned_floors_ >= kMostFloors) return;
  const Quantization quantization = contract_->rounding->quantization(witness.problem, {});
  const Doubles scales = quantization.unpack(witness.outputs).scales;
  double least = HUGE_VAL;
  for (const double scale : scales.reshaped()) {
    if (scale > 0) least = std::min(least, scale);
  }
  const std::string of_scale = fmt::format("least_scale={}", static_cast<float>(least));
  if (least > kHighestFloor || std::ranges::count(steps_, of_scale) != 0) return;
  ++learned_floors_;
  steps_.push_back(of_scale);

  // People write such a floor with a few digits.
  const double integer_steps = quantization.is_asymmetric ? UINT8_MAX : INT8_MAX;
  const NarrowFloat* type = quantization.narrow_float;
  const double maximum = least * (type == nullptr ? integer_steps : type->largest());
  if (maximum <= 1) steps_.push_back(fmt::format("least_maximum={:.4g}", maximum));
}

}  // namespace quantcheck
