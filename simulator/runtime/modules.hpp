// The kernels and variables that a program registered. Each is parsed and decoded when it is first used.
#pragma once

#include <map>
#include <optional>

#include "simulator/checks/launch_check.hpp"
#include "simulator/machine/global_memory.hpp"
#include "simulator/program/program.hpp"
#include "simulator/runtime/fat_binary.hpp"
#include "simulator/runtime/settings.hpp"

namespace quantcheck::sim {

class LoadedModule {
 public:
  LoadedModule(std::function<ModuleCode()> extract, GlobalMemory& memory, const Settings& settings)
      : extract_(std::move(extract)), memory_(&memory), settings_(&settings) {}

  bool has_entry(const std::string& entry) { return syntax().entries.contains(entry); }
  const Program& program(const std::string& entry);
  Region& variable(const std::string& name);  // It starts at open_begin.
  // The host reaches a __managed__ variable through a pointer, which place_managed() sets.
  void add_managed(const std::string& name, void** host_pointer) { managed_[name] = host_pointer; }
  void place_managed();
  const std::string& text() { return code().ptx; }
  // Since the last call. Without blocks if the entry was not launched.
  CoverageSummary take_coverage(const std::string& entry);

 private:
  const ModuleCode& code();
  const ptx::Module& syntax();
  // Of the whole module, or at least of that entry.
  const Cubin& machine_code(const std::string& entry);
  [[noreturn]] void raise_unreadable(const Abort& complaint, const std::string& entry);
  std::uint64_t misalignment(const ptx::Variable& variable);

  std::function<ModuleCode()> extract_;
  GlobalMemory* memory_;
  const Settings* settings_;
  std::optional<ModuleCode> code_;
  std::map<std::string, Cubin> cubins_;  // By entry; the whole under an empty name.
  std::optional<ptx::Module> syntax_;
  std::map<std::string, Program> programs_;
  std::map<std::string, Region*> variables_;
  std::map<std::string, void**> managed_;
};

struct Symbol {
  std::shared_ptr<LoadedModule> module;
  std::string name;
  bool is_kernel = true;
  std::string demangled_name;
  std::string library;                                // The file of the program or shared library that registered it.
  std::optional<std::uint64_t> dynamic_shared_limit;  // Of a kernel, if it was set.
  ClusterAttributes clusters;
};

class Modules {
 public:
  LoadedModule* add(std::shared_ptr<LoadedModule> module);
  void remove(const LoadedModule* module);
  [[nodiscard]] bool contains(const LoadedModule* module) const { return modules_.contains(module); }
  void add_symbol(const LoadedModule* module, const void* host_address, const std::string& name, bool is_kernel);
  Symbol* find(const void* host_address);
  [[nodiscard]] const std::map<const void*, Symbol>& symbols() const { return symbols_; }

 private:
  std::map<const LoadedModule*, std::shared_ptr<LoadedModule>> modules_;
  std::map<const void*, Symbol> symbols_;
};

}  // namespace quantcheck::sim
