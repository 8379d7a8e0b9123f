// Names and messages come from files, plug-ins and other machines. They must not steer a terminal, or break XML.
#pragma once

#include <string>
#include <string_view>

namespace quantcheck {

// Valid UTF-8, with '?' for each control character but line breaks and tabs.
std::string printable(std::string_view text);
// For those two as well, so that it cannot forge a line of a report.
std::string printable_line(std::string_view text);

}  // namespace quantcheck
