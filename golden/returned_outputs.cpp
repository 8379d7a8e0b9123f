#include "golden/returned_outputs.hpp"

#include <fmt/ranges.h>

#include <set>

#include "io/safetensors.hpp"

namespace quantcheck {
namespace {

class ReturnedOutputs : public Subject {
 public:
  ReturnedOutputs(KernelInfo info, TensorMap outputs) : Subject(std::move(info)), outputs_(std::move(outputs)) {}
  Outcome run(const Job& /*job*/) override { return {.runs = {outputs_}}; }

 private:
  TensorMap outputs_;
};

// NumPy has no bf16, and C no signed words, so any integer type of the right width carries the bits.
Tensor as_output(const Tensor& found, const TensorSpec& wanted, const std::string& name) {
  const bool carries_bits = !is_floating(found.dtype()) && dtype_size(found.dtype()) == dtype_size(wanted.dtype);
  const auto last = [](const Shape& shape) { return shape.empty() ? 1 : shape.back(); };
  require((found.dtype() == wanted.dtype || carries_bits) && found.size() == wanted.elements() &&
              (found.shape().size() <= 1 || last(found.shape()) == last(wanted.shape)),
          "the tensor '{}' is {}, and must be {}", name, found.spec().describe(), wanted.describe());
  Tensor output(wanted);
  std::ranges::copy(found.bytes(), output.bytes().begin());
  return output;
}

// Adds what is not there to `missing`. Where the data must be refused, the status is enough.
TensorMap read_outputs(const GoldenCase& golden, const std::filesystem::path& folder,
                       std::vector<std::string>& missing) {
  const std::filesystem::path path = folder / golden.file;
  if (!std::filesystem::exists(path)) {
    missing.push_back(golden.file);
    return {};
  }
  const SafetensorsFile file(path);
  TensorMap outputs;
  for (const Argument& argument : golden.stored.contract->make_job(golden.stored.problem, 0).arguments) {
    if (argument.role == Role::kInput) continue;
    const std::string name = file.entries().contains(argument.name) ? argument.name : "output." + argument.name;
    if (file.entries().contains(name)) {
      outputs[argument.name] = reading(path.string(), [&] { return as_output(file.read(name), argument.spec, name); });
    } else if (golden.stored.expected.contains(argument.name)) {
      missing.push_back(fmt::format("'{}' in {}", argument.name, golden.file));
    } else {
      outputs[argument.name] = Tensor(argument.spec);
    }
  }
  return outputs;
}

KernelReport judge_contract(const Contract& contract, const std::vector<GoldenCase>& cases,
                            const std::filesystem::path& folder) {
  KernelReport report{{.name = contract.name,
                       .contract = contract.name,
                       .device = DeviceKind::kElsewhere,
                       .plugin = folder,
                       .format = contract.format}};
  // Nothing can be run again, so no related problem is asked for.
  Contract alone = contract;
  alone.relate = nullptr;
  std::vector<std::string> missing;
  std::vector<Witness> witnesses;
  for (const GoldenCase& golden : cases) {
    if (golden.stored.contract != &contract) continue;
    const std::size_t missed = missing.size();
    const TensorMap outputs = read_outputs(golden, folder, missing);
    if (missing.size() > missed) continue;
    const Problem& problem = golden.stored.problem;
    report.kernel.arithmetic = problem.notes.arithmetic;
    KernelReport own{report.kernel};
    ReturnedOutputs subject(report.kernel, outputs);
    check_case(subject, {&alone, problem}, own);
    report.cases += own.cases;
    report.certainty = {report.certainty.judged + own.certainty.judged,
                        report.certainty.undecided + own.certainty.undecided};
    for (Finding& finding : own.findings) {
      finding.message = fmt::format("{}: {}", golden.file, finding.message);
      report.findings.push_back(finding);
    }
    if (own.status() == Status::kFault) witnesses.push_back({&contract, problem, outputs, golden.file});
  }
  std::ranges::stable_sort(witnesses, {}, [](const Witness& witness) {
    const Scalars& scalars = witness.problem.scalars;
    return scalars.contains("k") ? scalars.integer("k") : 0;
  });
  witnesses.resize(std::min(witnesses.size(), kMostWitnesses));
  if (!witnesses.empty()) report.diagnosis = diagnose(witnesses);
  if (!missing.empty())
    report.findings.push_back({FindingKind::kMissingOutput,
                               fmt::format("{} lacks {}", folder.string(), fmt::join(missing, ", ")),
                               Status::kUnchecked});
  return report;
}

}  // namespace

std::vector<KernelReport> judge_returned_outputs(const std::vector<GoldenCase>& cases,
                                                 const std::filesystem::path& folder) {
  std::vector<KernelReport> reports;
  std::set<const Contract*> judged;
  for (const GoldenCase& golden : cases) {
    const Contract* contract = golden.stored.contract;
    if (judged.insert(contract).second) reports.push_back(judge_contract(*contract, cases, folder));
  }
  return reports;
}

}  // namespace quantcheck
