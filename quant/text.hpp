// Text to tokens and back, and models by their hub names. The Python helper does the work; tokens that are given as
// `input_ids` need none.
#pragma once

#include "device/installation.hpp"
#include "quant/model/states.hpp"

namespace quantcheck::quant {

class TextHelper {
 public:
  explicit TextHelper(Installation installation) : installation_(std::move(installation)) {}

  // $QUANTCHECK_PYTHON, which a wheel's command sets; or the environment that ci/setup made; or the machine's own.
  static std::string python();
  // Of those among the packages that it has.
  [[nodiscard]] std::map<std::string, std::string> versions(const std::vector<std::string>& packages) const;

  // The folder itself if there is one; otherwise `name` must be a hub's, and the model is downloaded.
  [[nodiscard]] std::filesystem::path find_model(const std::string& name) const;

  [[nodiscard]] std::vector<int> encode(const Model& model, const std::string& text) const;
  [[nodiscard]] std::string decode(const Model& model, const std::vector<int>& tokens) const;
  // The file's first `count` tokens, or all that it has.
  [[nodiscard]] std::vector<int> tokenize(const Model& model, const std::filesystem::path& file,
                                          const std::string& column, Index count) const;

 private:
  [[nodiscard]] nlohmann::ordered_json ask(const nlohmann::ordered_json& request) const;

  Installation installation_;
};

// A text, or ready rows of tokens.
class TextFile {
 public:
  TextFile(std::filesystem::path path, std::string column);

  // What stands in for `usual` where the user names no number: no more than the file and the model have.
  [[nodiscard]] Index default_rows(Index usual) const { return ids_ ? std::min(usual, ids_->shape[0]) : usual; }
  [[nodiscard]] Index default_length(Index usual, const Architecture& model) const {
    return std::min({usual, model.context, ids_ ? ids_->shape[1] : usual});
  }

  enum class Shortage : std::uint8_t { kRefused, kFewerRows };
  // From its beginning. Throws an InputError that names the file.
  [[nodiscard]] TokenRows read(const TextHelper& helper, const Model& model, Index rows, Index length,
                               Shortage shortage = Shortage::kRefused) const;

 private:
  std::filesystem::path path_;
  std::string column_;
  std::optional<TensorSpec> ids_;
};

void require_tokens(std::span<const int> tokens, const Architecture& model, const std::string& source);

}  // namespace quantcheck::quant
