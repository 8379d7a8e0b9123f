#include "device/compiler/compiler.hpp"

#include <fmt/ranges.h>

#include "device/process.hpp"
#include "io/files.hpp"
#include "io/scratch_folder.hpp"

namespace quantcheck {
namespace {

// The prerequisites of a Makefile rule. nvcc escapes their spaces, and breaks lines with a backslash.
std::vector<std::string> prerequisites(std::string_view rule) {
  std::vector<std::string> words(1);
  for (std::size_t i = rule.find(':') + 1; i < rule.size(); ++i) {
    const bool escapes =
        rule[i] == '\\' && i + 1 < rule.size() && std::string_view(" \n#").find(rule[i + 1]) != std::string_view::npos;
    const char c = rule[escapes ? ++i : i];
    if (c == '\n' || (c == ' ' && !escapes)) {
      words.emplace_back();
    } else {
      words.back() += c;
    }
  }
  std::erase(words, "");
  return words;
}

// nvcc hands its file names to a shell, between double quotes, where these characters would keep their meaning.
void require_inert(const std::string& path) {
  if (path.find_first_of("$`\"\\\n") != std::string::npos)
    throw CompileError(
        fmt::format("nvcc cannot safely take the path {}, which has one of $ ` \" \\ or a line break in it", path));
}

// From the first error on, as warnings can fill pages.
std::string telling_part(const std::string& said) {
  constexpr std::size_t kMostBytes = 2000;
  const std::size_t error = std::min({said.find("error"), said.find("ld: "), said.find("undefined reference")});
  const std::size_t start = error == std::string::npos ? 0 : said.rfind('\n', error) + 1;
  std::string part = said.substr(start, kMostBytes);
  part.erase(part.find_last_not_of('\n') + 1);
  return start + kMostBytes < said.size() ? part + "..." : part;
}

}  // namespace

bool is_source_file(const std::filesystem::path& path) {
  return std::ranges::count(std::array<std::string_view, 5>{".cu", ".cpp", ".cc", ".cxx", ".c"},
                            path.extension().string()) != 0;
}

Compiler::Compiler(const CompilerOptions& options)
    : toolkit_(find_toolkit(options.installation)),
      stand_ins_(options.installation.simulator().parent_path()),
      cache_(cache_folder()),
      options_(options.nvcc_options) {
  const std::filesystem::path headers = options.installation.headers();
  for (const std::string& path : {cache_.string(), headers.string()}) require_inert(path);
  const auto is_given = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::find_first_of(options.nvcc_options, names, [](std::string_view option, std::string_view name) {
             return option.starts_with(name);
           }) != options.nvcc_options.end();
  };
  if (!is_given({"-std", "--std"})) options_.emplace_back("-std=c++20");
  if (!is_given({"-O", "--optimize"})) options_.emplace_back("-O1");
  if (!is_given({"-G", "--device-debug"})) options_.emplace_back("-lineinfo");
  if (!is_given({"-arch", "--gpu-arch", "-gencode", "--generate-code"})) {
    // -arch=sm_90a would also compile for plain sm_90, where such code is invalid.
    // The simulator runs the PTX, but only ptxas knows whether it is valid, and how many registers it takes.
    const std::string number = options.architecture.substr(options.architecture.find('_') + 1);
    options_.push_back(fmt::format("-gencode=arch=compute_{0},code=[sm_{0},compute_{0}]", number));
  }
  // System folders come after the user's, so a real PyTorch wins over the stand-ins. PyTorch too relaxes constexpr.
  options_.insert(options_.end(), {"-I", headers, "-isystem", headers / "quantcheck/torch/stand_ins",
                                   "--expt-relaxed-constexpr", "-cudart=none", "-Xcompiler=-fPIC"});
  // Plug-ins that are timed in one process must not share their inline variables.
  options_.emplace_back("-Xcompiler=-fvisibility=hidden");

  identity_ = toolkit_.nvcc.string() + toolkit_.identity;
  for (const char* name : {"NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN"})
    identity_ += variable_or(name, "") + '\n';
}

std::string Compiler::run(const std::vector<std::string>& arguments) const {
  Command command{{toolkit_.nvcc}};
  command.arguments.insert(command.arguments.end(), arguments.begin(), arguments.end());
  command.arguments.insert(command.arguments.end(), options_.begin(), options_.end());
  const Transcribed result = run_and_transcribe(command);
  if (!result.succeeded())
    throw CompileError(fmt::format("nvcc {}:\n{}", result.ending.describe(), telling_part(result.text)));
  return result.text;
}

std::filesystem::path Compiler::produce(std::vector<std::string> arguments, const std::string& inputs,
                                        const char* extension, bool afresh) const {
  const std::size_t key = std::hash<std::string>()(fmt::format("{}{}{}{}", identity_, options_, arguments, inputs));
  std::filesystem::path result = cache_ / fmt::format("{:016x}{}", key, extension);
  if (!afresh && std::filesystem::exists(result)) return result;
  const ScratchFolder scratch;
  arguments.insert(arguments.end(), {"-o", scratch / result.filename()});
  run(arguments);
  reading("the cache, which QUANTCHECK_CACHE can move",
          [&] { write_file_atomically(result, read_file(scratch / result.filename())); });
  return result;
}

CompiledSource Compiler::compile(const std::filesystem::path& source) const {
  require_inert(source);
  const ScratchFolder scratch;
  run({"-M", "-MT", "object", source, "-o", scratch / "rule"});
  std::string inputs;
  bool is_plugin = false;
  for (const std::string& file : prerequisites(read_file(scratch / "rule"))) {
    inputs +=
        fmt::format("{} {}\n", std::filesystem::absolute(file).string(), std::hash<std::string>()(read_file(file)));
    is_plugin = is_plugin || file.ends_with("quantcheck/kernel.h");
  }
  return {produce({"-c", source}, inputs, ".o"), is_plugin};
}

std::filesystem::path Compiler::link(const std::vector<std::filesystem::path>& objects) const {
  constexpr int kCuda12 = 12;
  std::vector<std::string> arguments{"-shared", "-Xlinker=--as-needed", "-Xlinker=--no-undefined"};
  arguments.insert(arguments.end(), objects.begin(), objects.end());
  for (const char* folder : {"lib64", "lib"}) {
    const std::string path = toolkit_.root() / folder;
    arguments.insert(arguments.end(), {"-L" + path, "-Xlinker=-rpath=" + path});
  }
  // By their sonames, as PyPI's toolkit has no others. For what a toolkit lacks, the linker takes the stand-ins.
  arguments.push_back("-L" + stand_ins_.string());
  for (const char* name : toolkit_.major == kCuda12 ? Installation::kCuda12Libraries : Installation::kCudaLibraries)
    arguments.push_back(fmt::format("-l:{}", name));
  arguments.push_back(fmt::format("-l:{}", Installation::kDriver));
  // A library of the user's may have changed unseen, so with one the link is always done again.
  const bool has_libraries = std::ranges::any_of(options_, [](const std::string& option) {
    return (option.starts_with("-l") && option != "-lineinfo") || option.ends_with(".a") || option.ends_with(".o");
  });
  return produce(arguments, "", ".so", has_libraries);
}

}  // namespace quantcheck
