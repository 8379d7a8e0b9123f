// qc_check and qc_declare, and the functions that their steps call.
#include "api/callback_subject.hpp"
#include "api/exchange.hpp"
#include "api/own_contract.hpp"
#include "device/simulation/cards.hpp"
#include "properties/report/declaration.hpp"
#include "properties/report/text.hpp"
#include "properties/source_places.hpp"

namespace quantcheck::api {
namespace {

using nlohmann::ordered_json;

CheckOptions read_check_options(const ordered_json& given) {
  constexpr int kUsualLayers = 3;
  constexpr double kLongestBudget = 1e6;
  const auto level = option_or<std::string>(given, "level", "quick");
  require(level == "quick" || level == "deep", "level must be quick or deep, not '{}'", level);
  CheckOptions options{
      .level = level == "deep" ? Level::kDeep : Level::kQuick, .seed = seed_option(given), .pass_over_hazards = true};
  if (given.contains("model")) {
    const int layers = option_or(given, "layers", kUsualLayers);
    require(layers > 0, "layers must be positive, not {}", layers);
    options.model_layers = load_model_layers(json_text(given, "model"), layers, options.seed);
  }
  if (given.contains("corpus")) options.corpus = load_corpus(json_text(given, "corpus"));
  if (given.contains("time_budget")) {
    const std::chrono::duration<double> budget(option_or(given, "time_budget", 0.0));
    require(budget.count() > 0 && budget.count() <= kLongestBudget,
            "time_budget must be above 0 seconds, and at most a million");
    options.deadline =
        std::chrono::steady_clock::now() + std::chrono::duration_cast<std::chrono::steady_clock::duration>(budget);
  }
  return options;
}

std::string describe_contract(const Contract& contract) {
  if (contract.is_own) return fmt::format("the quantcheck.Contract '{}'", contract.name);
  return contract.format.empty() ? contract.name : fmt::format("{} in the format '{}'", contract.name, contract.format);
}

KernelReport judge(CallbackSubject& subject, const ordered_json& options, const Suppressions& suppressions,
                   qc_hook* make_case) {
  const Contract& contract = subject.contract();
  if (!options.contains("case")) {
    require(!contract.is_own || !options.contains("model"), "a model has no layers for {}",
            describe_contract(contract));
    CheckOptions how = read_check_options(options);
    how.suppressions = suppressions;
    if (contract.is_own) {
      how.own_contract = &contract;
      how.large_cases = false;
      for (Case& stored : how.corpus) adopt_saved_case(contract, make_case, stored);
    }
    return check_kernel(subject, how);
  }
  Case stored = load_any_case(json_text(options, "case"));
  if (contract.is_own) adopt_saved_case(contract, make_case, stored);
  require(stored.contract == &contract, "{} is a case of {}, not of {}", json_text(options, "case"),
          describe_contract(*stored.contract), describe_contract(contract));
  Contract unrelated = *stored.contract;
  unrelated.relate = nullptr;
  if (option_or(options, "alone", false)) stored.contract = &unrelated;
  KernelReport report = replay_case(subject, stored, {.suppressions = suppressions});
  if (report.failure) report.failure->contract = &contract;
  return report;
}

FoundDeclaration declare_callback(Subject& subject, const ordered_json& options, const Suppressions& suppressions) {
  require(!options.contains("case"), "one case cannot tell a kernel's arithmetic, so declare takes no case");
  CheckOptions how = read_check_options(options);
  how.suppressions = suppressions;
  return find_declaration(subject, how);
}

Reply declaration_reply(ordered_json entry) {
  entry["text"] = declaration_to_text(entry, R"(arithmetic="{}")", DeviceKind::kCpu);
  return {std::move(entry)};
}

enum class Question : std::uint8_t { kVerdict, kDeclaration };

Reply check_callback(const qc_kernel& given, const ordered_json& options, const qc_hooks& hooks, Question question) {
  LoadedKernel kernel = read_kernel(given);
  kernel.info.plugin = "in this process";
  const auto name = option_or<std::string>(options, "device", name_of(DeviceKind::kCpu));
  const std::optional<DeviceKind> device = find_runnable_device(name);
  if (!device) reject("device must be cpu, gpu or sim, not '{}'", name);
  kernel.info.device = *device;
  const std::string card = choose_card(option_or<std::string>(options, "card", ""), "").card;
  require(card.empty() || device == DeviceKind::kSim, "card names a card to simulate, and the device is {}", name);
  const Suppressions suppressions =
      options.contains("suppress") ? load_suppressions(json_text(options, "suppress")) : Suppressions();
  std::optional<Contract> own;
  if (options.contains("own")) {
    own = make_own_contract(kernel.info.contract, options.at("own"), hooks.make_case);
    require(kernel.info.arithmetic.empty() && kernel.info.format.empty(),
            "{} has no arithmetic or format to declare; its reference says what is right", describe_contract(*own));
  }
  CallbackSubject subject(kernel, card, option_or(options, "samples", false), hooks.worker, own ? &*own : nullptr);
  const bool declares = question == Question::kDeclaration;
  if (declares && subject.contract().arithmetic_keys.empty()) return declaration_reply(nothing_to_declare(kernel.info));
  FoundDeclaration found = declares ? declare_callback(subject, options, suppressions)
                                    : FoundDeclaration{judge(subject, options, suppressions, hooks.make_case)};
  KernelReport& report = found.report;
  if (device == DeviceKind::kSim && report.findings.empty() && !subject.has_launched())
    report.findings.push_back({FindingKind::kNotSimulated,
                               "it launched no kernel on the simulator; for code that has none, the device is cpu",
                               Status::kUnchecked});

  SavedFailure saved = save_failure(report, {.files = {kernel.info.plugin}, .card = card},
                                    option_or<std::string>(options, "failures", ""));
  if (!saved.file.empty()) {
    saved.replay = fmt::format(fmt::runtime(option_or<std::string>(options, "replay", "saved as {}")),
                               ordered_json(saved.file).dump(-1, ' ', false, ordered_json::error_handler_t::replace));
  }
  Reply reply{verdict_to_json(report, saved)};
  if (declares) return declaration_reply(declaration_to_json(kernel.info, found, reply.document));
  std::string text = verdict_to_text(reply.document, std::nullopt);
  for (const std::string& entry : unmatched_entries(suppressions, report.suppressed)) {
    reply.document["unmatched_suppressions"].push_back(entry);
    text += describe_unmatched(entry) + "\n";
  }
  reply.document["text"] = text;
  return reply;
}

TensorMapParameter read_tensor_map(const ordered_json& given) {
  TensorMapParameter map{json_field(given, "parameter"),
                         json_field(given, "element"),
                         json_field(given, "sizes"),
                         json_field(given, "pitches"),
                         json_field(given, "box"),
                         option_or(given, "swizzle", 0),
                         option_or(given, "fills_with_nan", false)};
  require(map.box.size() == map.sizes.size() && map.pitches.size() + 1 == map.sizes.size(),
          "a tensor map needs a side of its box for each size, and a pitch for each but the first");
  return map;
}

Reply launch_ptx(const ordered_json& options, std::span<const qc_tensor* const> tensors) {
  // Triton's kernels end with pointers to scratch memory that they may not use. Its versions differ in how many.
  constexpr std::size_t kNullParameters = 8;
  PtxLaunch launch{
      json_text(options, "ptx"),        json_text(options, "entry"),           json_field(options, "grid"),
      json_field(options, "block"),     option_or(options, "shared_bytes", 0), option_or(options, "cooperative", false),
      json_field(options, "parameters")};
  launch.cluster = option_or(options, "cluster", launch.cluster);
  for (const ordered_json& map : option_or(options, "tensor_maps", ordered_json::array()))
    launch.tensor_maps.push_back(read_tensor_map(map));
  launch.parameters.resize(launch.parameters.size() + kNullParameters);
  const auto bytes_of = [&](std::size_t index) {
    require(index < tensors.size(), "there is no tensor {}", index);
    return std::span(static_cast<std::byte*>(tensors[index]->data), spec_of(*tensors[index]).bytes());
  };
  std::vector<StagedBuffer> buffers;
  for (const ordered_json& use : json_field(options, "buffers")) {
    const std::span<std::byte> bytes = bytes_of(buffers.size());
    StagedBuffer buffer{tensors[buffers.size()]->name, bytes, option_or(use, "uninitialised", false),
                        json_field(use, "pointers")};
    buffer.holds_pointers = option_or(use, "holds_pointers", false);
    buffer.unknown_bytes = option_or<Index>(use, "unknown_bytes", 0);
    if (use.contains("unwritten")) {
      const std::span<std::byte> flags = bytes_of(json_integer(use, "unwritten"));
      require(flags.size() == bytes.size(), "'{}' has {} bytes, and {} flags", buffer.name, bytes.size(), flags.size());
      buffer.unwritten = {reinterpret_cast<std::uint8_t*>(flags.data()), flags.size()};
    }
    buffers.push_back(std::move(buffer));
  }
  StagedResult result = launch_on_simulator(std::move(launch), buffers, seed_option(options));
  KernelReport report;
  set_aside_accepted(result.findings,
                     options.contains("suppress") ? load_suppressions(json_text(options, "suppress")) : Suppressions(),
                     report);
  report.findings = merge_by_cause(result.findings);
  Reply reply{findings_to_json(report)};
  reply.document["completed"] = result.completed;
  return reply;
}

}  // namespace

extern "C" const qc_answer* qc_check(const qc_kernel* kernel, const char* options) {
  return qc_check_with_hooks(kernel, options, nullptr);
}

extern "C" const qc_answer* qc_check_with_hooks(const qc_kernel* kernel, const char* options, const qc_hooks* hooks) {
  return answer(options, [&](const ordered_json& given) {
    return check_callback(*kernel, given, read_hooks(hooks), Question::kVerdict);
  });
}

extern "C" const qc_answer* qc_declare(const qc_kernel* kernel, const char* options, const qc_hooks* hooks) {
  return answer(options, [&](const ordered_json& given) {
    return check_callback(*kernel, given, read_hooks(hooks), Question::kDeclaration);
  });
}

extern "C" const qc_answer* qc_note_copied_output(const char* options, const qc_tensor* const* /*tensors*/,
                                                  size_t /*count*/) {
  return answer(options, [](const ordered_json& given) {
    note_copied_output(json_text(given, "output"));
    return Reply{};
  });
}

extern "C" const qc_answer* qc_select_card(const char* options, const qc_tensor* const* /*tensors*/, size_t /*count*/) {
  return answer(options, [](const ordered_json& given) {
    const CardProperties card =
        select_simulated_card(option_or<std::string>(given, "card", ""), option_or<std::string>(given, "ptxas", ""));
    return Reply{{{"name", card.name},
                  {"major", card.major},
                  {"minor", card.minor},
                  {"multiprocessors", card.multiprocessors},
                  {"block_shared_bytes", card.block_shared_bytes},
                  {"memory_bytes", card.memory_bytes}}};
  });
}

extern "C" const qc_answer* qc_launch(const char* options, const qc_tensor* const* tensors, size_t count) {
  return answer(options, [&](const ordered_json& given) { return launch_ptx(given, {tensors, count}); });
}

}  // namespace quantcheck::api
