#include "simulator/runtime/modules.hpp"

#include <algorithm>
#include <cstring>

namespace quantcheck::sim {

const ptx::Module& LoadedModule::syntax() {
  if (!syntax_) syntax_ = ptx::parse_module(text_());
  return *syntax_;
}

const Program& LoadedModule::program(const std::string& entry) {
  if (const auto known = programs_.find(entry); known != programs_.end()) return known->second;
  const auto function = syntax().entries.find(entry);
  if (function == syntax().entries.end())
    abort_with(QC_SIM_BAD_INPUT, "malformed_ptx", "the PTX has no entry '{}'", entry);
  const auto address_of = [&](const ptx::Variable& declared) { return variable(declared.name).base; };
  return programs_.emplace(entry, compile(syntax(), function->second, address_of)).first->second;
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
  Region& region = managed_.contains(name) ? memory_->allocate_host_visible(declared->size, label)
                                           : memory_->allocate(declared->size, label, declared->space);
  std::ranges::copy(declared->initial, region.data());
  region.set_known(0, region.size);
  variables_[name] = &region;
  for (const ptx::Relocation& relocation : declared->relocations) {
    const std::optional<std::uint64_t> function = syntax().function_address(relocation.symbol);
    const std::uint64_t address = (function ? *function : variable(relocation.symbol).base) + relocation.addend;
    std::memcpy(region.data() + relocation.offset, &address, sizeof(address));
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

LoadedModule* Modules::add(std::function<std::string()> text, GlobalMemory& memory) {
  const auto module = std::make_shared<LoadedModule>(std::move(text), memory);
  modules_[module.get()] = module;
  return module.get();
}

void Modules::remove(const LoadedModule* module) {
  std::erase_if(symbols_, [&](const auto& entry) { return entry.second.module.get() == module; });
  modules_.erase(module);
}

void Modules::add_symbol(const LoadedModule* module, const void* host_address, std::string name, bool is_kernel) {
  symbols_[host_address] = {modules_.at(module), std::move(name), is_kernel};
}

Symbol* Modules::find(const void* host_address) {
  const auto found = symbols_.find(host_address);
  return found == symbols_.end() ? nullptr : &found->second;
}

}  // namespace quantcheck::sim
