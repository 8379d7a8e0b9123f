// The architectures that a kernel declares, such as "sm_89" or "sm_90a sm_100a". Empty stands for all.
#pragma once

#include <string>

namespace quantcheck {

// `architecture` is a card's, such as 90. Throws an InputError for a word that names no architecture.
bool runs_on(const std::string& architectures, int architecture);

// Empty if it runs there.
std::string why_not_on(const std::string& architectures, int architecture);

}  // namespace quantcheck
