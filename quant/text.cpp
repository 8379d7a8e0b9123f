#include "quant/text.hpp"

#include <regex>

#include "checkpoint/gguf/model.hpp"
#include "device/process.hpp"
#include "io/scratch_folder.hpp"

namespace quantcheck::quant {
namespace {

constexpr const char* kIdsTensor = "input_ids";

std::string tokenizer_of(const Model& model) {
  const std::filesystem::path path = model.checkpoint.folder / "tokenizer.json";
  require(std::filesystem::exists(path), "{} is missing, so this model takes only tokens, not text", path.string());
  return path;
}

}  // namespace

std::string TextHelper::python() {
  return variable_or("QUANTCHECK_PYTHON",
                     std::filesystem::exists(QUANTCHECK_SETUP_PYTHON) ? QUANTCHECK_SETUP_PYTHON : "python3");
}

std::map<std::string, std::string> TextHelper::versions(const std::vector<std::string>& packages) const {
  return ask({{"task", "versions"}, {"packages", packages}});
}

nlohmann::ordered_json TextHelper::ask(const nlohmann::ordered_json& request) const {
  const ScratchFolder scratch;
  write_json(scratch / "request.json", request);
  const Transcribed run = run_and_transcribe(
      {{python(), installation_.libraries() / "text_helper.py", scratch / "request.json", scratch / "answer.json"}});
  require(run.succeeded(), "the Python helper {}:\n{}", run.ending.describe(), run.text);
  nlohmann::ordered_json answer = read_json(scratch / "answer.json");
  if (answer.contains("error")) reject("{}", json_text(answer, "error"));
  return std::move(answer.at("result"));
}

std::filesystem::path TextHelper::find_model(const std::string& name) const {
  constexpr std::size_t kLongestName = 200;
  gguf::refuse_model(name);
  if (std::filesystem::exists(name)) return std::filesystem::canonical(name);
  const bool could_be_on_hub =
      name.size() <= kLongestName && std::regex_match(name, std::regex(R"(\w[\w.-]*(/\w[\w.-]*)?)"));
  require(could_be_on_hub, "{}: there is no such folder", name);
  return ask({{"task", "download"}, {"name", name}}).get<std::string>();
}

std::vector<int> TextHelper::encode(const Model& model, const std::string& text) const {
  return ask({{"task", "encode"}, {"tokenizer", tokenizer_of(model)}, {"text", text}});
}

std::string TextHelper::decode(const Model& model, const std::vector<int>& tokens) const {
  return ask({{"task", "decode"}, {"tokenizer", tokenizer_of(model)}, {"tokens", tokens}});
}

std::vector<int> TextHelper::tokenize(const Model& model, const std::filesystem::path& file, const std::string& column,
                                      Index count) const {
  return ask({{"task", "tokenize"},
              {"tokenizer", tokenizer_of(model)},
              {"path", file.string()},
              {"column", column},
              {"count", count}});
}

TextFile::TextFile(std::filesystem::path path, std::string column)
    : path_(std::move(path)), column_(std::move(column)) {
  open_file(path_);
  if (path_.extension() != ".safetensors") return;
  const SafetensorsFile file(path_);
  require(file.entries().contains(kIdsTensor), "{}: it has no tensor '{}'", path_.string(), kIdsTensor);
  const TensorSpec& spec = ids_.emplace(file.entries().at(kIdsTensor).spec);
  require(!is_floating(spec.dtype) && spec.shape.size() == 2 && spec.shape[0] > 0 && spec.shape[1] > 1,
          "{}: {} must be integers [rows, length], with a length from 2, not {}", path_.string(), kIdsTensor,
          spec.describe());
}

TokenRows TextFile::read(const TextHelper& helper, const Model& model, Index rows, Index length,
                         Shortage shortage) const {
  model.architecture.require_length(length, "a row");
  TokenRows tokens;
  if (ids_) {
    require(ids_->shape[0] >= rows && ids_->shape[1] >= length,
            "{}: too little text: it has {} rows of {} tokens, and {} of {} are needed", path_.string(), ids_->shape[0],
            ids_->shape[1], rows, length);
    const Tensor ids = SafetensorsFile(path_).read(kIdsTensor);
    tokens = tabulate<int>(rows, length, [&](Index row, Index i) {
      return std::clamp<double>(ids.at(row * ids.shape()[1] + i), INT_MIN, INT_MAX);
    });
  } else {
    const std::vector<int> all = helper.tokenize(model, path_, column_, rows * length);
    const Index needed = shortage == Shortage::kRefused ? rows : 1;
    require(std::ssize(all) >= needed * length, "{}: too little text: it has {} tokens, and {} rows of {} need {}",
            path_.string(), all.size(), needed, length, needed * length);
    tokens = Eigen::Map<const TokenRows>(all.data(), std::ssize(all) / length, length);
  }
  require_tokens({tokens.data(), static_cast<std::size_t>(tokens.size())}, model.architecture, path_.string());
  return tokens;
}

void require_tokens(std::span<const int> tokens, const Architecture& model, const std::string& source) {
  for (const int token : tokens)
    require(token >= 0 && token < model.vocabulary, "{}: the token {} is outside the model's vocabulary of {}", source,
            token, model.vocabulary);
}

}  // namespace quantcheck::quant
