#include "simulator/ptx/types.hpp"

#include <map>

namespace quantcheck::sim {

std::optional<Type> parse_type(std::string_view name) {
  static const std::map<std::string_view, Type> types{{"b8", {Type::kBits, 8}},
                                                      {"b16", kB16},
                                                      {"b32", kB32},
                                                      {"b64", kB64},
                                                      {"u8", {Type::kUnsigned, 8}},
                                                      {"u16", {Type::kUnsigned, 16}},
                                                      {"u32", {Type::kUnsigned, 32}},
                                                      {"u64", {Type::kUnsigned, 64}},
                                                      {"s8", {Type::kSigned, 8}},
                                                      {"s16", {Type::kSigned, 16}},
                                                      {"s32", {Type::kSigned, 32}},
                                                      {"s64", {Type::kSigned, 64}},
                                                      {"f16", {Type::kFloat, 16}},
                                                      {"f16x2", {Type::kFloat, 32, true}},
                                                      {"f32", kF32},
                                                      {"f64", kF64},
                                                      {"bf16", {Type::kBFloat, 16}},
                                                      {"bf16x2", {Type::kBFloat, 32, true}},
                                                      {"pred", kPred}};
  const auto found = types.find(name);
  return found == types.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Space> parse_space(std::string_view name) {
  if (name == "global") return Space::kGlobal;
  if (name == "const") return Space::kConstant;
  if (name == "shared" || name == "shared::cta") return Space::kShared;
  if (name == "local") return Space::kLocal;
  if (name == "param" || name == "param::entry") return Space::kParameter;
  return std::nullopt;
}

}  // namespace quantcheck::sim
