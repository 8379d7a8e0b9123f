// The JSON report of `check`, in other forms.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>

namespace quantcheck::cli {

// A test case for each kernel. One that is unchecked is an error, as a skip would look like a pass.
std::string junit_report(const nlohmann::ordered_json& report);
// It refers to no other file, and has no script.
std::string html_report(const nlohmann::ordered_json& report);

}  // namespace quantcheck::cli
