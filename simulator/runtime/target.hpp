// PTX for a later architecture than the simulated card's.
#pragma once

#include <string_view>

namespace quantcheck::sim {

// Throws an Abort that names the target, and the first instruction that only Blackwell has. It goes by the text, since
// the parser may not know all of such PTX.
void refuse_later_target(std::string_view ptx, int card_architecture);

}  // namespace quantcheck::sim
