// A block's experts on the device, stacked for the grouped kernels.
#pragma once

#include "quant/model/routing.hpp"
#include "quant/model/weights.hpp"
#include "quant/runtime.hpp"

namespace quantcheck::quant {

class StackedExperts {
 public:
  // `w13` has each expert's gate and up side by side, and `w2` its down. Their tensors have a leading axis for the
  // experts. Without `in_steps` it calls moe.layer, and with it moe.align and moe.matmul.
  StackedExperts(Runtime& runtime, const std::vector<LayerWeights>& layers, const ProductForm& w13,
                 const ProductForm& w2, bool in_steps);

  // fp16 [m, k] to fp16 [m, k].
  Buffer apply(const Buffer& x, const Routes& routes);

 private:
  // One of the two grouped products.
  struct Stack {
    Scalars scalars;
    std::map<std::string, Buffer> tensors;
    Prepared prepared;
  };

  // What moe.align gives, by the names of its outputs.
  struct SortedRoutes {
    Scalars scalars;
    std::map<std::string, Buffer> lists;
  };

  Buffer apply_layer(const Buffer& x, const Routes& routes);
  Buffer apply_steps(const Buffer& x, const Routes& routes);
  SortedRoutes sort(const Routes& routes);
  Buffer multiply(Stack& stack, const Buffer& x, const Routes& routes, const SortedRoutes& sorted);
  void note_use(const Operation& operation, Prepared& prepared);

  Runtime* runtime_;
  std::vector<LayerUse*> uses_;
  std::string format_;
  Index experts_;
  bool in_steps_;
  Stack w13_;
  Stack w2_;
  Scalars layer_scalars_;  // All those of moe.layer that do not depend on the call.
  std::map<std::string, Buffer> layer_tensors_;
  Prepared prepared_;
  RepeatedOperation layer_;
};

// `layers` are gate, up and down of each expert. Null unless they are packed alike, and a grouped kernel takes them.
std::unique_ptr<StackedExperts> stack_experts(Runtime& runtime, const std::vector<LayerWeights>& layers);

}  // namespace quantcheck::quant
