// The kernels and variables that a program registered. Each is parsed and decoded when it is first used.
#pragma once

#include <map>
#include <optional>

#include "simulator/machine/global_memory.hpp"
#include "simulator/program/program.hpp"

namespace quantcheck::sim {

class LoadedModule {
 public:
  LoadedModule(std::function<std::string()> text, GlobalMemory& memory) : text_(std::move(text)), memory_(&memory) {}

  const Program& program(const std::string& entry);
  Region& variable(const std::string& name);
  // The host reaches a __managed__ variable through a pointer, which place_managed() sets.
  void add_managed(const std::string& name, void** host_pointer) { managed_[name] = host_pointer; }
  void place_managed();
  [[nodiscard]] std::string text() const { return text_(); }
  // Since the last call. Without blocks if the entry was not launched.
  CoverageSummary take_coverage(const std::string& entry);

 private:
  const ptx::Module& syntax();

  std::function<std::string()> text_;
  GlobalMemory* memory_;
  std::optional<ptx::Module> syntax_;
  std::map<std::string, Program> programs_;
  std::map<std::string, Region*> variables_;
  std::map<std::string, void**> managed_;
};

struct Symbol {
  std::shared_ptr<LoadedModule> module;
  std::string name;
  bool is_kernel = true;
  std::optional<std::uint64_t> dynamic_shared_limit;  // Of a kernel, if it was set.
};

class Modules {
 public:
  LoadedModule* add(std::function<std::string()> text, GlobalMemory& memory);
  void remove(const LoadedModule* module);
  [[nodiscard]] bool contains(const LoadedModule* module) const { return modules_.contains(module); }
  void add_symbol(const LoadedModule* module, const void* host_address, std::string name, bool is_kernel);
  Symbol* find(const void* host_address);
  [[nodiscard]] const std::map<const void*, Symbol>& symbols() const { return symbols_; }

 private:
  std::map<const LoadedModule*, std::shared_ptr<LoadedModule>> modules_;
  std::map<const void*, Symbol> symbols_;
};

}  // namespace quantcheck::sim
