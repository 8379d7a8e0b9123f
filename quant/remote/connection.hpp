// What both ends of a connection need: the transport, addresses and tokens.
#pragma once

#include "device/device_kind.hpp"
#include "device/installation.hpp"
#include "quant/remote/transport.hpp"

namespace quantcheck::quant {

// Throws an InputError if the program was built without gRPC.
const Transport& load_transport(const Installation& installation);

// Throws an InputError unless it is HOST:PORT.
bool is_loopback(const std::string& address);

// Without the blanks around it; empty for no file.
std::string read_token(const std::string& path);

// Workers give a local run's bytes only if theirs is the same.
std::string maker_name(DeviceKind device);

}  // namespace quantcheck::quant
