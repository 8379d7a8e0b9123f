// A verdict for people. It is made from the JSON one, so that the terminal, the page and JUnit say the same.
#pragma once

#include "properties/report/document.hpp"

namespace quantcheck {

struct Detail {
  std::string label;
  std::string text;  // It may have several lines.
};

// Of what findings_to_json gives: warnings, what was suppressed, and the findings with their source lines.
std::vector<Detail> describe_findings(const nlohmann::ordered_json& lists);

// Both take an item of a report's "kernels".
std::string describe_work(const nlohmann::ordered_json& verdict);
std::vector<Detail> list_details(const nlohmann::ordered_json& verdict);

// A word, a kernel's name and a headline in columns, with the details below the name.
std::string format_entry(const std::string& word, const std::string& name, const std::string& headline,
                         const std::vector<Detail>& details);

// One line, and its details below. It names the kernel's device unless that is `usual_device`, which may be empty.
std::string verdict_to_text(const nlohmann::ordered_json& verdict, std::optional<DeviceKind> usual_device);

}  // namespace quantcheck
