#include "simulator/runtime/modules.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>

#include "simulator/runtime/target.hpp"

namespace quantcheck::sim {

const ModuleCode& LoadedModule::code() {
  if (!code_) code_ = extract_();
  return *code_;
}

const Cubin& LoadedModule::machine_code(const std::string& entry) {
  if (cubins_.empty() && !code().cubin.empty()) cubins_[""] = read_cubin(code().cubin);
  for (const std::string& name : {std::string(), entry}) {
    if (cubins_.contains(name)) return cubins_[name];
  }
  const int card = settings_->card.architecture;
  refuse_later_target(code().ptx, card);
  const int wanted = syntax_ ? syntax_->architecture() : 0;
  // Code for sm_90a assembles only under that name.
  const std::string architecture = syntax_ && wanted == card ? syntax_->target : fmt::format("sm_{}", card);
  return cubins_[entry] = settings_->assembler.assemble(code().ptx, architecture, entry);
}

// PTX that ptxas accepts is not malformed, whatever the simulator makes of it.
void LoadedModule::raise_unreadable(const Abort& complaint, const std::string& entry) {
  if (complaint.finding().kind != "malformed_ptx") throw Abort(complaint.finding());
  refuse_later_target(code().ptx, settings_->card.architecture);
  try {
    machine_code(entry);
  } catch (const Abort&) {
    throw Abort(complaint.finding());
  }
  unsupported("something in this PTX, which ptxas accepts: {}", complaint.finding().detail);
}

const ptx::Module& LoadedModule::syntax() {
  try {
    if (!syntax_) syntax_ = ptx::parse_module(code().ptx);
  } catch (const Abort& complaint) {
    raise_unreadable(complaint, "");
  }
  return *syntax_;
}

const Program& LoadedModule::program(const std::string& entry) {
  if (const auto known = programs_.find(entry); known != programs_.end()) return known->second;
  const auto function = syntax().entries.find(entry);
  if (function == syntax().entries.end())
    abort_with(QC_SIM_BAD_INPUT, "malformed_ptx", "the PTX has no entry '{}'", entry);
  const auto address_of = [&](const ptx::Variable& declared) { return variable(declared.name).start(); };
  Program program;
  try {
    program = compile(syntax(), function->second, address_of);
  } catch (const Abort& complaint) {
    raise_unreadable(complaint, entry);
  }
  const auto& entries = machine_code(entry).entries;
  if (!entries.contains(entry)) unsupported("a reader for the machine code of '{}'", readable_name(entry));
  program.resources = entries.at(entry);
  return programs_.emplace(entry, std::move(program)).first->second;
}

// ptxas packs a module's variables, so each is only as aligned as it declares. No access needs more than 16 bytes.
std::uint64_t LoadedModule::misalignment(const ptx::Variable& variable) {
  constexpr std::uint64_t kWidestAccess = 16;
  const bool is_text = variable.name.starts_with("$str") || variable.name.starts_with("__unnamed_");
  if (variable.alignment >= kWidestAccess || is_text || syntax().variables.size() == 1) return 0;
  const auto& offsets = machine_code("").variable_offsets;
  return offsets.contains(variable.name) ? offsets.at(variable.name) % kWidestAccess : 0;
}

Region& LoadedModule::variable(const std::string& name) {
  if (const auto known = variables_.find(name); known != variables_.end()) return *known->second;
  const auto declared = std::ranges::find(syntax().variables, name, &ptx::Variable::name);
  if (declared == syntax().variables.end())
    abort_with(QC_SIM_BAD_INPUT, "malformed_ptx", "the PTX has no module variable '{}'", name);
  if (declared->external) unsupported("variables of other modules, such as '{}'", readable_name(name));
  if (declared->has_odd_initialiser) unsupported("the initial value of '{}'", readable_name(name));
  if (declared->size > GlobalMemory::kCapacity || declared->initial.size() > declared->size) {
    abort_with(QC_SIM_BAD_INPUT, "malformed_ptx", "the variable '{}' has an impossible size", name);
  }
  const std::string label = fmt::format("'{}'", readable_name(name));
  const bool is_managed = managed_.contains(name);
  const std::uint64_t lead = is_managed ? 0 : misalignment(*declared);
  Region& region = is_managed ? memory_->allocate_host_visible(declared->size, label)
                              : memory_->allocate(lead + declared->size, label, declared->space);
  region.open_begin = static_cast<std::int64_t>(lead);
  std::ranges::copy(declared->initial, region.data() + lead);
  region.set_known(0, region.size);
  variables_[name] = &region;
  for (const ptx::Relocation& relocation : declared->relocations) {
    const std::optional<std::uint64_t> function = syntax().function_address(relocation.symbol);
    const std::uint64_t address = (function ? *function : variable(relocation.symbol).start()) + relocation.addend;
    std::memcpy(region.data() + lead + relocation.offset, &address, sizeof(address));
  }
  return region;
}

void LoadedModule::place_managed() {
  for (const auto& [name, host_pointer] : managed_) *host_pointer = variable(name).data();
}

CoverageSummary LoadedModule::take_coverage(const std::string& entry) {
  const auto found = programs_.find(entry);
  if (found == programs_.end() || !found->second.coverage.was_launched()) return {};
  Program& program = found->second;
  CoverageSummary summary = program.coverage.summarise(program);
  program.coverage.reset(program.code.size());
  return summary;
}

LoadedModule* Modules::add(std::shared_ptr<LoadedModule> module) {
  LoadedModule* const handle = module.get();
  modules_[handle] = std::move(module);
  return handle;
}

void Modules::remove(const LoadedModule* module) {
  std::erase_if(symbols_, [&](const auto& entry) { return entry.second.module.get() == module; });
  modules_.erase(module);
}

void Modules::add_symbol(const LoadedModule* module, const void* host_address, const std::string& name,
                         bool is_kernel) {
  Dl_info place{};
  const bool is_mapped = dladdr(host_address, &place) != 0;
  symbols_[host_address] = {modules_.at(module), name, is_kernel, demangled(name), is_mapped ? place.dli_fname : ""};
}

Symbol* Modules::find(const void* host_address) {
  const auto found = symbols_.find(host_address);
  return found == symbols_.end() ? nullptr : &found->second;
}

}  // namespace quantcheck::sim
