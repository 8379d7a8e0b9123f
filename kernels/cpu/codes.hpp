// Integer codes, and the words that they are packed into.
#pragma once

namespace kernels::cpu {

constexpr int kWordBits = 32;

// Kernels that only move codes take this many columns in a task. A caller with threads of its own gives them one strip
// at a time, which runs on the caller's thread.
constexpr int kTaskColumns = 256;

// To [0, top], in a form that becomes vector code. NaN becomes `top`.
inline float clamp_to_code(float level, float top) {
  const float capped = level < top ? level : top;
  return capped > 0 ? capped : 0;
}

}  // namespace kernels::cpu
