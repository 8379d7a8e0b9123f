#include "simulator/program/program.hpp"

#include <cxxabi.h>

#include <cstdlib>
#include <memory>

#include "simulator/instructions/opcodes.hpp"
#include "simulator/machine/warp.hpp"
#include "simulator/program/calls.hpp"
#include "simulator/program/decoder.hpp"
#include "simulator/program/register_allocation.hpp"
#include "simulator/program/shared_pointers.hpp"
#include "simulator/program/unwritten_registers.hpp"
#include "simulator/program/wgmma_watch.hpp"

namespace quantcheck::sim {
namespace {

void raise_unsupported(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  const Finding& missing = warp.program().unsupported.at(instruction.statement);
  Finding finding = warp.log().make(missing.kind, warp.place(instruction, lanes), missing.detail);
  finding.severity = missing.severity;
  throw Abort(finding);
}

Mixes mixing_of(std::string_view opcode) {
  constexpr auto kMoves =
      std::to_array<std::string_view>({"mov", "movmatrix", "selp", "shfl", "prmt", "and", "or", "not", "shl", "shr",
                                       "shf", "bfe", "bfi", "cvt", "cvta", "ld", "st"});
  constexpr auto kCollectives = std::to_array<std::string_view>({"mma", "wmma", "redux", "vote", "match"});
  if (std::ranges::count(kMoves, opcode) != 0) return Mixes::kNothing;
  return std::ranges::count(kCollectives, opcode) != 0 ? Mixes::kAcrossLanes : Mixes::kWithinLane;
}

void decode_statement(Program& program, Symbols& symbols, std::uint32_t index) {
  const std::size_t start = program.code.size();
  Decoder decoder(program.function->statements[index], index, symbols, program.code);
  try {
    const auto opcode = opcode_table().find(decoder.opcode());
    if (opcode == opcode_table().end()) decoder.refuse();
    opcode->second(decoder);
    decoder.finish();
    const std::vector<std::string>& modifiers = program.function->statements[index].modifiers;
    for (Instruction& instruction : std::span(program.code).subspan(start)) {
      instruction.mixes = mixing_of(decoder.opcode());
      instruction.gives_predicate = decoder.opcode() == "match" || std::ranges::count(modifiers, "pred") != 0;
    }
  } catch (const Abort& abort) {
    if (abort.finding().severity != QC_SIM_UNSUPPORTED) throw;
    program.unsupported[index] = abort.finding();
    program.code.resize(start);
    Decoder replacement(program.function->statements[index], index, symbols, program.code);
    replacement.emit_effect(raise_unsupported, {}, {});
  }
  if (program.code.size() > start) program.code.back().weight = 1;
}

}  // namespace

std::string Program::source_of(std::uint32_t statement) const {
  if (statement >= function->statements.size()) return {};
  const ptx::Statement& text = function->statements[statement];
  const std::string source = module->describe_location(text.location);
  return source.empty() ? fmt::format("PTX line {}", text.ptx_line) : source;
}

std::string demangled(const std::string& symbol) {
  if (!symbol.starts_with("_Z")) return symbol;
  const std::unique_ptr<char, decltype(&std::free)> text(abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr),
                                                         std::free);
  return text == nullptr ? symbol : text.get();
}

std::string readable_name(const std::string& symbol) {
  // Keeps the last component of the name, without template arguments and parameters.
  std::string name;
  int depth = 0;
  for (const char c : demangled(symbol)) {
    if (c == '(' || c == '<') ++depth;
    if (depth == 0 && (c == ':' || c == ' ')) name.clear();
    if (depth == 0 && c != ':' && c != ' ') name += c;
    if (c == ')' || c == '>') --depth;
  }
  return name.empty() ? symbol : name;
}

Program compile(const ptx::Module& module, const ptx::Function& entry, const VariableAddress& address_of) {
  Program program{.name = readable_name(entry.name), .module = &module, .function = &entry};
  if (std::ranges::count(entry.statements, "call", &ptx::Statement::opcode) != 0) {
    program.linked = std::make_shared<const ptx::Function>(expand_calls(module, entry));
    program.function = program.linked.get();
  }
  const ptx::Function& function = *program.function;
  Symbols symbols(program, address_of);
  std::vector<std::size_t> starts;
  for (std::uint32_t i = 0; i < function.statements.size(); ++i) {
    starts.push_back(program.code.size());
    decode_statement(program, symbols, i);
  }
  starts.push_back(program.code.size());
  program.code.push_back({.step = Step::kExit, .statement = static_cast<std::uint32_t>(function.statements.size())});
  for (Instruction& instruction : program.code) {
    if (instruction.step == Step::kBranch) instruction.immediate = starts[instruction.immediate];
  }
  program.meant_shared = trace_shared_pointers(program, symbols.registers());
  watch_unwritten_registers(program.code, symbols);
  watch_wgmma_registers(program);
  program.caching.resize(function.statements.size() + 1);
  for (const Instruction& instruction : program.code) {
    if (instruction.caching != Caching::kInL1) program.caching[instruction.statement] = instruction.caching;
  }
  program.releases_dependents = std::ranges::any_of(function.statements, [](const ptx::Statement& statement) {
    return statement.spelling() == "griddepcontrol.launch_dependents";
  });
  program.coverage.reset(program.code.size());
  allocate_registers(program, symbols.registers());
  return program;
}

}  // namespace quantcheck::sim
