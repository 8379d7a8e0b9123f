// A unit of work and its reply, as safetensors files. Neither holds anything but numbers and settings.
#pragma once

#include "quant/convert/quantizers.hpp"

namespace quantcheck::quant {

// Matrices that share an input.
struct Unit {
  struct Member {
    std::string name;
    const Tensor* weights;
    Target target;
  };

  const Factor* factor = nullptr;
  std::vector<Member> matrices;

  [[nodiscard]] Index weights() const;
  [[nodiscard]] Index most_reply_bytes() const;
};

void write_unit(const std::filesystem::path& path, const Unit& unit);

using QuantizeMatrix = std::function<Quantized(const Unit::Member& matrix, const Factor& factor)>;

// The worker's side. `maker` names its build and kind of device. Throws an InputError for a malformed unit.
void answer_unit(const std::filesystem::path& request, const std::filesystem::path& reply, const std::string& maker,
                 const QuantizeMatrix& quantize);

struct Reply {
  std::string maker;
  std::vector<Quantized> matrices;
};

// Decodes each matrix and recomputes its error. Throws an InputError unless that is the stated one, and a likely one.
Reply read_reply(const std::filesystem::path& path, const Unit& unit);

}  // namespace quantcheck::quant
