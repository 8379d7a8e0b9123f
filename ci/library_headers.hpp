// The headers of other libraries that most host sources include. ci/lint parses them once for all.
#include <Eigen/Core>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <ranges>
#include <regex>
#include <set>
#include <thread>
#include <variant>
