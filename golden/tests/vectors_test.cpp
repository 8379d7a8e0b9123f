// Holds the references and the kernels to every file under $QUANTCHECK_VECTORS. The files are found when a test runs.
#include "checkpoint/config.hpp"
#include "device/runner/testing.hpp"
#include "golden/tests/vector_file.hpp"
#include "io/files.hpp"
#include "properties/checker.hpp"
#include "reference/formats/exl2/groups.hpp"

namespace quantcheck {
namespace {

namespace fs = std::filesystem;

std::set<fs::path> vector_files(const fs::path& root, const std::string& extension) {
  std::set<fs::path> files;
  for (const char* family : {"exl2", "gptq-awq"}) {
    if (!fs::is_directory(root / family)) continue;
    for (const auto& entry : fs::directory_iterator(root / family)) {
      if (entry.path().extension() == extension && !entry.path().filename().string().starts_with('.'))
        files.insert(entry.path());
    }
  }
  return files;
}

TensorMap run_reference(const std::string& contract, const Problem& problem) {
  return find_contract(contract).reference(problem);
}

// Every built-in kernel of the contract must pass its judge too, and they must agree. Where it has kernels for both
// CUDA and the host, whose roundings differ, only those of the one target run.
template <bool kOnHost>
TensorMap run_kernels(const std::string& name, const Problem& problem) {
  const bool has_target = std::ranges::any_of(builtin_runner().subjects(), [&](const auto& subject) {
    return subject->info().contract == name && subject->info().on_host == kOnHost;
  });
  const Contract& contract = find_contract(name);
  TensorMap outputs;
  for (const auto& subject : builtin_runner().subjects()) {
    if (subject->info().contract != name || (has_target && subject->info().on_host != kOnHost)) continue;
    KernelReport report{subject->info()};
    const TensorMap own = check_case(*subject, {&contract, problem}, report).outputs;
    if (!report.refusals.empty()) reject("{} refuses: {}", report.kernel.name, report.refusals.begin()->first);
    require_some_case(report);
    expect(report.findings.empty(), "{}: {}", report.kernel.name, describe(report.findings));
    expect(outputs.empty() || outputs == own, "the kernels of {} disagree", name);
    outputs = own;
  }
  expect(!outputs.empty(), "{} has no kernel", name);
  const double status = contract.has_status() ? outputs.at("status").at(0) : 0;
  if (status != 0) throw DataError(static_cast<DataFault>(status), fmt::format("{} sets status {}", name, status));
  return outputs;
}

// Empty if the file matches.
std::string mismatch_in(const fs::path& path, const Metadata& metadata, const TensorMap& tensors,
                        const Implementation& run) {
  try {
    VectorFile file(metadata, tensors);
    (path.parent_path().filename() == "exl2" ? check_exl2_vector : check_gptq_awq_vector)(file, run);
    file.expect_all_taken();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return {};
}

void expect_all_match(const Implementation& run) {
  const std::set<fs::path> files = vector_files(vectors_root(), ".safetensors");
  ASSERT_FALSE(files.empty()) << vectors_root() << " has no vectors in exl2/ or gptq-awq/";
  for (const fs::path& path : files) {
    const SafetensorsFile file(path);
    EXPECT_EQ(mismatch_in(path, file.metadata(), file.read_all(), run), "") << path;
  }
  fmt::print("{} files under {}\n", files.size(), vectors_root().string());
}

void expect_layouts(const nlohmann::ordered_json& table) {
  for (const auto& entry : table.at("settings")) {
    const exl2::Setting setting{entry.at("bits"), entry.at("bits_prop"), entry.at("group_size")};
    for (std::size_t i = 0; i < table.at("shapes").size(); ++i) {
      const std::array<Index, 2> shape = table.at("shapes")[i];
      SCOPED_TRACE(fmt::format("K = {}, {}", shape[0], entry.dump()));
      EXPECT_EQ(exl2::groups_per_width(setting, shape[0]), entry.at("groups_per_width")[i].get<std::vector<Index>>());
      EXPECT_EQ(exl2::total_bits(exl2::lay_out_groups(setting, shape[0]), shape[1]),
                entry.at("total_bits")[i].get<Index>());
    }
  }
}

void expect_dynamic_rules(const nlohmann::ordered_json& table) {
  for (const auto& entry : table.at("cases")) {
    for (const auto& [module, expected] : entry.at("expected").items()) {
      nlohmann::ordered_json config = table.at("base");
      config.update({{"dynamic", entry.at("dynamic")}, {"lm_head", true}});
      const std::optional<Settings> settings = parse_quant_config(config).settings_of(module);
      nlohmann::ordered_json found = "unquantized";
      if (settings) found = {{"bits", settings->bits.value_or(0)}, {"group_size", settings->group_size.value_or(0)}};
      EXPECT_EQ(nlohmann::json(found), nlohmann::json(expected)) << module << " under " << entry.at("dynamic");
    }
  }
}

TEST(Vectors, ReferencesMatchEveryFile) {
  expect_all_match(run_reference);
  for (const fs::path& path : vector_files(vectors_root(), ".json")) {
    SCOPED_TRACE(path);
    const nlohmann::ordered_json table = read_json(path);
    if (table.contains("settings")) {
      expect_layouts(table);
    } else {
      expect_dynamic_rules(table);
    }
  }
}

TEST(Vectors, KernelsMatchEveryFile) { expect_all_match(run_kernels<false>); }
TEST(Vectors, HostKernelsMatchEveryFile) { expect_all_match(run_kernels<true>); }

// Not the inputs of a quantizer, nor what the READMEs allow to differ by rounding.
bool must_match_exactly(const std::string& name, const SafetensorsFile& file) {
  const std::set<std::string> inexact{
      "weight", "activations", "hessian", "hessian_diag", "damped_diag", "hinv_chol", "group_input", "grid_err",
      "W",      "H",           "X"};
  const bool summed = file.metadata().contains("static_groups") && file.metadata().at("static_groups") == "false" &&
                      file.metadata().at("group_size") != "-1";
  return !inexact.contains(name) && !(summed && (name == "scale" || name == "What"));
}

TEST(Vectors, OneFlippedBitInAnyExactTensorIsNoticed) {
  Random random(1);
  int flips = 0;
  for (const fs::path& path : vector_files(committed_vectors(), ".safetensors")) {
    const SafetensorsFile file(path);
    TensorMap tensors = file.read_all();
    for (auto& [name, tensor] : tensors) {
      if (!must_match_exactly(name, file)) continue;
      const int bit = random.below(8 * std::ssize(tensor.bytes()));
      const auto flip = [bytes = tensor.bytes(), bit] { bytes[bit / 8] ^= std::byte{1} << bit % 8; };
      flip();
      EXPECT_NE(mismatch_in(path, file.metadata(), tensors, run_reference), "")
          << path << ": bit " << bit << " of " << name;
      flip();
      ++flips;
    }
  }
  EXPECT_GT(flips, 0);
}

}  // namespace
}  // namespace quantcheck
