// The text with which a kernel declares the format of its weights, for any contract that has one.
#pragma once

#include <string>
#include <vector>

namespace quantcheck {

std::vector<std::string> words_of(const std::string& format);
// It is the same for declarations that differ only in their spaces, and in the order of their key=value pairs.
std::string format_key(const std::string& format);
bool is_same_format(const std::string& one, const std::string& other);
// For messages: on one line, and without the middle of a long table.
std::string brief_format(const std::string& format);
// Why a kernel cannot take a case.
std::string describe_other_format(const std::string& of_case, const std::string& of_kernel);

}  // namespace quantcheck
