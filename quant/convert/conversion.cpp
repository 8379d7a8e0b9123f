#include "quant/convert/conversion.hpp"

#include <fmt/ranges.h>

#include "quant/convert/compile.hpp"
#include "quant/convert/module_steps.hpp"
#include "quant/convert/strategy.hpp"

namespace quantcheck::quant {

namespace fs = std::filesystem;
using nlohmann::ordered_json;

namespace {

// The first calibration rows give the perplexities before and after.
constexpr Index kScoredRows = 4;

// Whether it could begin a job.
bool is_whole_command(const ConvertRequest& request) {
  return request.given.contains("in_dir") && request.given.contains("cal_dataset");
}

const fs::path& existing_unless_new(const ConvertRequest& request) {
  require(is_whole_command(request) || (!request.no_resume && fs::exists(request.out_dir / "job.json")),
          "{} has no job to resume; a new one needs --in_dir and --cal_dataset",
          request.no_resume ? "--no_resume" : request.out_dir.string());
  return request.out_dir;
}

}  // namespace

Conversion::Conversion(ConvertRequest request, const TextHelper& helper)
    : request_(std::move(request)),
      job_(existing_unless_new(request_)),
      is_new_(request_.no_resume || !job_.has_job()) {
  for (const char* name : {"cal_dataset", "measurement", "output_measurement", "compile_full"}) {
    if (!request_.given.contains(name)) continue;
    // The last part stays, since a hub's cache links "x.parquet" to a file without an extension.
    const fs::path path = (fs::absolute(request_.given[name].get<std::string>()) / "").lexically_normal().parent_path();
    request_.given[name] = fs::weakly_canonical(path.parent_path()) / path.filename();
  }
  if (is_new_) {
    get_ready(helper);
  } else {
    resume(helper);
  }
}

ConvertOptions Conversion::resolve(const TextHelper& helper) {
  const fs::path folder = helper.find_model(request_.given.at("in_dir"));
  request_.given["in_dir"] = folder;
  model_ = std::make_unique<const Model>(folder);
  return resolve_options(request_.given, *model_, request_.warn);
}

std::set<fs::path> Conversion::inputs() const {
  std::set<fs::path> files{options_.cal_dataset, options_.measurement, fs::path(options_.in_dir) / "config.json"};
  files.merge(companion_files(options_.in_dir));
  for (const SafetensorsFile& file : model_->checkpoint.files.files()) files.insert(file.path());
  for (const std::string& kernel : options_.kernel) files.insert(kernel.starts_with('/') ? kernel : "");
  files.erase(fs::path());
  return files;
}

std::set<fs::path> Conversion::files() const {
  std::set<fs::path> files = inputs();
  files.insert({job_.path(), job_.job_file(), job_.claims_file(), measurement_file()});
  for (const fs::path& file : companion_files(options_.in_dir)) files.insert(destination() / file.filename());
  return files;
}

JobState::Digests Conversion::digest_inputs() const {
  JobState::Digests digests;
  for (const fs::path& file : inputs()) digests[file] = digest_file(file);
  return digests;
}

fs::path Conversion::destination() const {
  return options_.compile_full.empty() ? job_.path() / "model" : fs::path(options_.compile_full);
}

fs::path Conversion::measurement_file() const {
  return options_.output_measurement.empty() ? job_.path() / "measurement.json" : fs::path(options_.output_measurement);
}

void Conversion::require_same_job(const TextHelper& helper) {
  // A whole command is compared with its defaults, and otherwise only what it names.
  const bool is_whole = is_whole_command(request_);
  if (!is_whole && request_.given.contains("in_dir"))
    request_.given["in_dir"] = helper.find_model(request_.given["in_dir"]);
  require_same_options(is_whole ? nlohmann::json(resolve(helper)) : request_.given, options_);
  if (!is_whole) model_ = std::make_unique<const Model>(options_.in_dir);
  const JobState::Digests now = digest_inputs();
  for (const auto& [file, digest] : job_.state.inputs)
    require(now.contains(file) && now.at(file) == digest, "an input has changed since the job began: {}", file);
}

// EXL2 and EXL3 have one loader each. It takes the kind of norm and the window from the architecture's name, so nothing
// that a folder could hold puts these right.
void Conversion::require_a_loader() const {
  if (!options_.output_measurement.empty() || (!options_.is_exl2() && !options_.is_exl3())) return;
  const Architecture& model = model_->architecture;
  const auto window = std::ranges::find_if(model.blocks, [&](const Architecture::Block& block) {
    return block.window != 0 && block.window < model.context;
  });
  std::string cause;
  if (options_.is_exl2() && model.has_head_norms)
    cause = "gives Qwen3 a LayerNorm for its queries and keys, and not an RMSNorm";
  if (cause.empty() && window != model.blocks.end())
    cause = fmt::format("ignores the sliding window, and so gets texts of over {} tokens wrong", window->window);
  if (cause.empty()) return;
  const std::string text =
      fmt::format("no loader would read this model rightly: {}, {}",
                  options_.is_exl2() ? "exllamav2, the only one for EXL2" : "exllamav3, the only one for EXL3", cause);
  if (!request_.allows_misread)
    throw Unsupported(text + ". Choose --format gptq or awq, or write it all the same with --allow-misread");
  request_.warn(text);
}

// Version 1 measured errors on another scale. Half of each would give all bits to the later modules.
void Conversion::migrate() {
  if (job_.state.version == kJobVersion) return;
  job_.state.version = kJobVersion;
  if (!is_at(JobStage::kMeasure)) return;
  request_.say("An earlier release began this measurement by another method, so it begins again.");
  job_.drop(states_file(next_module()));
  job_.state.measurement = nullptr;
  job_.state.next_module = 0;
}

void Conversion::resume(const TextHelper& helper) {
  const auto or_start_again = [&](const auto& step) {
    try {
      step();
    } catch (const InputError& error) {
      reject("{}\nThe job in {} cannot be resumed; --no_resume (-nr) starts again.", error.what(),
             job_.path().string());
    }
  };
  or_start_again([&] { job_.load(); });
  options_ = nlohmann::json(job_.state.options);
  request_.on_stored_kernels(options_.kernel);
  or_start_again([&] { require_same_job(helper); });
  require_a_loader();
  job_.spare(inputs());
  migrate();

  const bool has_modules = is_at(JobStage::kMeasure) || is_at(JobStage::kQuantize);
  const std::string module = has_modules ? ", " + model_->layout.modules.at(next_module()).key : "";
  request_.say(fmt::format("Resuming the job at: {}{}", name_of(job_.state.stage), module));
  request_.say("Stored options: " + describe(options_));
}

void Conversion::get_ready(const TextHelper& helper) {
  options_ = resolve(helper);
  require_a_loader();
  require(job_.path() != options_.in_dir, "--out_dir must be another folder than --in_dir, {}", options_.in_dir);
  job_.spare(inputs());
  job_.require_replaceable(job_.job_file());
  const bool makes_model = options_.output_measurement.empty();
  if (makes_model) require_room(job_, *model_, destination());
  if (options_.measures()) job_.require_replaceable(measurement_file());
  if (!options_.measurement.empty()) {
    const ordered_json document = read_json(options_.measurement);
    new_strategy_ = reading(options_.measurement, [&] { return choose_strategy(document, *model_, options_.bits); });
  }
  if (options_.is_exl3()) new_strategy_ = allocate_widths(model_->layout, options_.bits, options_.hq);
  const TextFile text(options_.cal_dataset, options_.column);
  if (options_.measures())
    new_tokens_["measurement"] =
        to_tensor(DType::kI32, text.read(helper, *model_, options_.measurement_rows, options_.measurement_length));
  if (makes_model) {
    const TokenRows rows = text.read(helper, *model_, options_.dataset_rows, options_.length);
    new_tokens_["calibration"] = to_tensor(DType::kI32, rows);
    new_tokens_["scored"] = to_tensor<int>(DType::kI32, rows.topRows(std::min(kScoredRows, rows.rows())));
  }
  std::ranges::for_each(model_->warnings(), request_.warn);
  const Index length = std::max(options_.length, options_.measurement_length);
  if (const std::string warning = model_->architecture.length_warning(length, "a row"); !warning.empty())
    request_.warn(warning);

  constexpr std::size_t kShown = 3;
  if (std::vector<std::string> others = job_.foreign_entries(); !others.empty()) {
    others.resize(std::min(others.size(), kShown));
    request_.warn(fmt::format("{} is not empty: it has other files, such as {}. They are left alone",
                              job_.path().string(), fmt::join(others, ", ")));
  }
}

void Conversion::begin() {
  JobState::Digests inputs = digest_inputs();
  job_.clear(destination(), measurement_file());
  job_.state.options = nlohmann::json(options_);
  job_.state.inputs = std::move(inputs);
  job_.state.strategy = new_strategy_;
  write_file_atomically(job_.work_file("tokens"), serialize_safetensors(new_tokens_, {}));
  job_.keep(job_.work_file("tokens"));
}

void Conversion::move_to(JobStage stage, std::size_t module) {
  job_.state.stage = stage;
  job_.state.next_module = module;
  job_.commit();
}

// In passes of one token through one weight. Quantizing a weight costs about as much as so many tokens.
void Conversion::show_progress() const {
  constexpr double kQuantizerTokens = 2500;
  constexpr double kCandidates = 19;
  constexpr double kPasses = 3;
  const double measuring =
      options_.measures()
          ? kCandidates *
                (static_cast<double>(options_.measurement_rows * options_.measurement_length) + kQuantizerTokens)
          : 0;
  const double quantizing =
      options_.output_measurement.empty()
          ? kPasses * (static_cast<double>(options_.dataset_rows * options_.length) + kQuantizerTokens)
          : 0;
  double all = 0;
  double done = 0;
  for (std::size_t i = 0; const ModuleLayout& module : model_->layout.modules) {
    const auto weights = static_cast<double>(module.weights());
    const double measured = module.kind == ModuleLayout::kHead ? 0 : measuring * weights;
    const bool is_past = i++ < next_module();
    all += measured + quantizing * weights;
    done += (is_past || is_at(JobStage::kQuantize) ? measured : 0) +
            (is_past && is_at(JobStage::kQuantize) ? quantizing * weights : 0);
  }
  request_.on_progress(fmt::format("{} {}", name_of(job_.state.stage), model_->layout.modules[next_module()].key),
                       done / all);
}

TokenRows Conversion::read_tokens(const char* name) const {
  return to_matrix<int>(SafetensorsFile(job_.work_file("tokens")).read(name));
}

fs::path Conversion::states_file(std::size_t module) const {
  return job_.work_file(fmt::format("{}-{}", name_of(job_.state.stage), module));
}

void Conversion::restore(const NamedStreams& streams) const {
  if (next_module() == 0) {
    const Embedding embedding(*model_);
    for (const auto& [name, states] : streams) states->append_embedded(embedding, read_tokens(name.c_str()));
    return;
  }
  const SafetensorsFile file(states_file(next_module()));
  for (const auto& [name, states] : streams) {
    for (std::string row; file.entries().contains(row = fmt::format("{}.{}", name, states->size()));)
      states->append(file.read(row));
  }
}

// Saves the inputs of the next module, and commits.
void Conversion::finish_module(const NamedStreams& streams) {
  const std::size_t index = next_module();
  TensorSpecs specs;
  for (const auto& [name, states] : streams) {
    const TensorSpec spec = states->on_host(0).spec();
    for (Index row = 0; row < states->size(); ++row) specs[fmt::format("{}.{}", name, row)] = spec;
  }
  SafetensorsWriter writer(states_file(index + 1), specs, {});
  for (const auto& [name, states] : streams) {
    for (Index row = 0; row < states->size(); ++row)
      writer.write(fmt::format("{}.{}", name, row), states->on_host(row));
  }
  writer.commit();
  job_.keep(states_file(index + 1));
  job_.drop(states_file(index));
  job_.state.next_module = index + 1;
  job_.commit();
}

void Conversion::measure(Runtime& runtime, Dispatcher& dispatcher) {
  Fallback fallback(runtime, job_.state.moves);
  ModuleSteps steps(runtime, *model_, options_, fallback, dispatcher);
  States states(runtime, runtime.options.resident_rows);
  const NamedStreams streams{{"measurement", &states}};
  restore(streams);
  while (next_module() + 1 < model_->layout.modules.size()) {
    show_progress();
    ordered_json records = steps.measure(next_module(), states);
    job_.state.measurement[model_->layout.modules[next_module()].key] = std::move(records);
    job_.state.moves = fallback.moves;
    finish_module(streams);
  }
  job_.drop(states_file(next_module()));
  move_to(JobStage::kOptimize);
}

void Conversion::optimize() {
  const ordered_json document = measurement_document(job_.state.measurement, model_->layout);
  job_.produce(measurement_file(), [&](const fs::path& path) { write_json(path, document); });
  job_.state.measurement = nullptr;
  if (options_.output_measurement.empty()) {
    job_.state.strategy = choose_strategy(document, *model_, options_.bits);
    return move_to(JobStage::kQuantize);
  }
  job_.keep(measurement_file());
  job_.drop_work_files();
  move_to(JobStage::kFinished);
}

void Conversion::quantize(Runtime& runtime, Dispatcher& dispatcher) {
  Fallback fallback(runtime, job_.state.moves);
  ModuleSteps steps(runtime, *model_, options_, fallback, dispatcher);
  ModuleSteps::Streams own{{runtime, runtime.options.resident_rows}, {runtime, 0}, read_tokens("scored")};
  const NamedStreams streams{{"calibration", &own.quantized}, {"scored", &own.original}};
  restore(streams);
  if (options_.is_exl2() && job_.state.strategy.at("exact") == false)
    request_.warn("so many choices of bits are nearly equal that the best was not searched to the end");
  if (job_.state.encoding) dispatcher.record = *job_.state.encoding;
  const ModelLayout output = output_layout(*model_, options_);
  const ordered_json settings = job_.state.strategy.is_null() ? ordered_json() : job_.state.strategy.at("settings");
  for (std::size_t index = next_module(); index < output.modules.size(); ++index) {
    show_progress();
    ordered_json report = steps.quantize(index, output.modules[index], settings, module_file(job_, index), own);
    job_.keep(module_file(job_, index));
    std::ranges::move(report.at("layers"), std::back_inserter(job_.state.layers));
    // Only the head's report has the perplexities.
    if (report.contains("perplexity_before"))
      job_.state.perplexity_before = report.at("perplexity_before").get<double>();
    if (report.contains("perplexity_after")) job_.state.perplexity_after = report.at("perplexity_after").get<double>();
    job_.state.encoding = dispatcher.record;
    job_.state.moves = fallback.moves;
    if (index + 1 < output.modules.size()) finish_module(streams);
  }
  job_.drop(states_file(next_module()));
  move_to(JobStage::kCompile);
}

ordered_json Conversion::run(Runtime& runtime, Dispatcher& dispatcher) {
  if (is_new_) begin();
  const std::optional<DeviceKind> earlier = earlier_device();
  if (earlier && earlier != runtime.device.kind && !is_at(JobStage::kFinished))
    request_.warn(
        fmt::format("the job ran on {} until now, so its bytes may differ from an unbroken run's", name_of(*earlier)));
  job_.state.device = runtime.device.kind;
  if (is_new_) move_to(options_.measures() ? JobStage::kMeasure : JobStage::kQuantize);
  if (is_at(JobStage::kMeasure)) measure(runtime, dispatcher);
  if (is_at(JobStage::kOptimize)) optimize();
  if (is_at(JobStage::kQuantize)) quantize(runtime, dispatcher);
  if (is_at(JobStage::kCompile)) {
    compile_model(job_, *model_, options_, destination());
    job_.drop_work_files();
    move_to(JobStage::kFinished);
  }
  return make_report();
}

ordered_json Conversion::make_report() const {
  ordered_json report{{"options", job_.state.options}, {"moves", job_.state.moves}};
  if (options_.measures()) report["measurement"] = measurement_file();
  if (!options_.output_measurement.empty()) return report;
  double bits = 0;
  double weights = 0;
  for (const ordered_json& layer : job_.state.layers) {
    const double counted = layer.at("name") == "lm_head" ? 0 : layer.at("weights").get<double>();
    bits += counted * layer.at("bits").get<double>();
    weights += counted;
  }
  report.update({{"model", destination()},
                 {"bits", bits / weights},
                 {"scored_rows", std::min(kScoredRows, options_.dataset_rows)}});
  report["perplexity_before"] = job_.state.perplexity_before.value_or(HUGE_VAL);
  report["perplexity_after"] = job_.state.perplexity_after.value_or(HUGE_VAL);
  report["encoding"] = nlohmann::json(job_.state.encoding.value_or(EncodingRecord()));
  report["layers"] = job_.state.layers;
  return report;
}

}  // namespace quantcheck::quant
