#include "checkpoint/pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cctype>

#include "reference/errors.hpp"

namespace quantcheck {
namespace {

template <class T>
using PcreHandle = std::unique_ptr<T, void (*)(T*)>;

std::string regex_error(int code) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

}  // namespace

struct NamePattern::Compiled {
  PcreHandle<pcre2_code> code;
};

NamePattern::NamePattern(std::string text) : text_(std::move(text)) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  PcreHandle<pcre2_code> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(text_.data()), text_.size(), PCRE2_ANCHORED, &error, &offset, nullptr),
      pcre2_code_free);
  if (code == nullptr) reject("'{}' is no regular expression: {} at offset {}", text_, regex_error(error), offset);
  compiled_ = std::make_shared<const Compiled>(Compiled{std::move(code)});
}

bool NamePattern::matches_start_of(const std::string& name) const {
  constexpr std::uint32_t kMostSteps = 100'000;
  thread_local const PcreHandle<pcre2_match_data> match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  thread_local const PcreHandle<pcre2_match_context> limits(pcre2_match_context_create(nullptr),
                                                            pcre2_match_context_free);
  pcre2_set_match_limit(limits.get(), kMostSteps);
  const int result = pcre2_match(compiled_->code.get(), reinterpret_cast<PCRE2_SPTR>(name.data()), name.size(), 0, 0,
                                 match.get(), limits.get());
  if (result < 0 && result != PCRE2_ERROR_NOMATCH)
    reject("the config's pattern '{}' cannot be matched against '{}': {}", text_, name, regex_error(result));
  return result >= 0;
}

std::string NamePattern::escaped(const std::string& literal) {
  std::string text;
  for (const char c : literal) {
    if (c != '_' && std::ispunct(static_cast<unsigned char>(c)) != 0) text += '\\';
    text += c;
  }
  return text;
}

}  // namespace quantcheck
