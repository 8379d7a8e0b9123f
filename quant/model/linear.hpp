// A linear layer on the device, packed or not.
#pragma once

#include "quant/model/weights.hpp"
#include "quant/runtime.hpp"

namespace quantcheck::quant {

// Applies a packed product from fp16 [m, k] to fp16 [m, columns], in pieces if the options limit its rows.
Buffer apply_in_pieces(Runtime& runtime, const Buffer& x, Index columns,
                       const std::function<Buffer(const Buffer&)>& apply);

class Linear {
 public:
  Linear(Runtime& runtime, const LayerWeights& weights);

  // fp16 [m, k] to fp16 [m, n].
  Buffer apply(const Buffer& x);

 private:
  Buffer through_codes(const Buffer& x, const InputCodes& codes);
  Buffer multiply(const Buffer& x);
  [[nodiscard]] Scalars scalars_for(Index rows) const;

  Runtime* runtime_;
  LayerUse* use_;
  Index columns_;
  bool packed_;
  std::optional<InputCodes> input_codes_;
  bool batched_ = false;  // Whether the contract takes x with three axes.
  std::string contract_ = "model.linear";
  Scalars scalars_;
  std::map<std::string, Buffer> tensors_;
  Prepared prepared_;
  RepeatedOperation operation_;
};

}  // namespace quantcheck::quant
