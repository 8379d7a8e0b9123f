#include "quant/remote/connection.hpp"

#include <regex>
#include <sstream>

#include "device/library.hpp"
#include "io/files.hpp"

namespace quantcheck::quant {

const Transport& load_transport(const Installation& installation) {
  const std::vector<std::string> found = installation.installed({"grpc_transport.so"});
  require(!found.empty(), "this program was built without gRPC, which workers need; ci/setup installs it");
  return *QUANTCHECK_FIND(Library(found[0]), qc_get_transport)();
}

bool is_loopback(const std::string& address) {
  constexpr std::size_t kLongest = 300;
  std::smatch parts;
  const bool is_address = address.size() <= kLongest &&
                          std::regex_match(address, parts, std::regex(R"(([\w.-]+|\[[\da-fA-F:.]+\]):(\d{1,5}))"));
  require(is_address && std::stoi(parts[2]) <= UINT16_MAX, "'{}' is not HOST:PORT", address);
  return std::regex_match(parts.str(1), std::regex(R"(localhost|\[::1\]|127(\.(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)){3})"));
}

std::string read_token(const std::string& path) {
  if (path.empty()) return {};
  std::istringstream words(read_file(path));
  std::string token;
  std::string more;
  words >> token >> more;
  const bool is_ascii = std::ranges::all_of(token, [](char c) { return c > ' ' && c <= '~'; });
  require(!token.empty() && more.empty() && is_ascii, "{}: a token must be one word of printable ASCII", path);
  return token;
}

std::string maker_name(DeviceKind device) {
  return fmt::format("QuantCheck {} on {}", QUANTCHECK_VERSION, name_of(device));
}

}  // namespace quantcheck::quant
