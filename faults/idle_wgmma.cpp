// Takes the place of Hopper's plug-in in a test of the tuner. Its product writes nothing, which no kernel can beat.
#include <quantcheck/kernel.hpp>

namespace {

const qc::Registration kIdleProduct({.name = "gptq.matmul.wgmma",
                                     .contract = "gptq.matmul",
                                     .arithmetic = "weights=rounded",
                                     .run = [](const qc::Call& /*call*/) {}});

}  // namespace
