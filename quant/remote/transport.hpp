// Sends a file and gets one back. gRPC does it, from a library of its own, so that nothing else needs gRPC.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <stop_token>
#include <string>

namespace quantcheck::quant {

// Of the messages and of the files in them.
constexpr const char* kProtocolVersion = "1";

struct Destination {
  std::string address;
  bool uses_tls = false;
  std::string authorities;  // PEM; empty for the system's.
  std::string token;
  std::chrono::milliseconds timeout{};
  std::string protocol = kProtocolVersion;
};

struct Listener {
  std::string address;
  std::string certificate;  // PEM, as is the key; both empty without TLS.
  std::string key;
  std::string token;
  std::int64_t most_unit_bytes = 0;
  int most_units = 0;            // That have been accepted and are not yet answered.
  std::filesystem::path folder;  // For the units that it holds.
  std::function<void(int port)> on_listening;
  // Runs on the thread that called serve(), for one unit at a time. What it throws is the caller's error.
  std::function<void(const std::filesystem::path& request, const std::filesystem::path& reply)> answer;
};

// Both throw a std::runtime_error with the cause.
struct Transport {
  void (*call)(const Destination& destination, const std::filesystem::path& request, const std::filesystem::path& reply,
               std::int64_t most_reply_bytes, const std::stop_token& stop);
  void (*serve)(const Listener& listener);  // For ever.
};

extern "C" __attribute__((visibility("default"))) const Transport* qc_get_transport();

}  // namespace quantcheck::quant
