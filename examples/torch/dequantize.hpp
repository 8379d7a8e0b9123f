// A PyTorch extension in several files, with nothing of QuantCheck in it.
#pragma once

#include <torch/extension.h>

torch::Tensor awq_dequantize(const torch::Tensor& qweight, const torch::Tensor& qzeros, const torch::Tensor& scales);
