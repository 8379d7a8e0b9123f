#include "simulator/program/calls.hpp"

#include <algorithm>

#include "simulator/finding.hpp"

namespace quantcheck::sim {
namespace {

constexpr std::size_t kMostExpandedStatements = std::size_t{1} << 21;
// Functions that only call others expand to no statement at all, but each copy has a scope.
constexpr std::size_t kMostExpandedScopes = std::size_t{1} << 19;
constexpr const char* kCallPredicate = "pointer differs";

ptx::Operand name_operand(std::string name) { return {.kind = ptx::Operand::kName, .name = std::move(name)}; }

struct CallParts {
  explicit CallParts(const ptx::Statement& call) {
    auto next = call.operands.begin();
    const auto take_list = [&] {
      return next != call.operands.end() && next->kind == ptx::Operand::kList ? next++->items
                                                                              : std::vector<ptx::Operand>();
    };
    results = take_list();
    if (next == call.operands.end()) malformed_ptx(call.ptx_line, "a call has no target");
    target = next++->name;
    arguments = take_list();
  }

  std::vector<ptx::Operand> results;
  std::string target;
  std::vector<ptx::Operand> arguments;
};

// The names that one copy of a function has for its variables.
class Renaming {
 public:
  explicit Renaming(const ptx::Function& function) : function_(&function) {}
  void add(int scope, const std::string& name, std::string replacement) {
    names_[{scope, name}] = std::move(replacement);
  }

  // Returns whether it changed anything.
  bool apply(int scope, ptx::Operand& operand) const {
    bool changed = false;
    for (ptx::Operand& item : operand.items) changed |= apply(scope, item);
    for (; scope >= 0 && operand.kind == ptx::Operand::kName; scope = function_->scopes[scope].parent) {
      const auto found = names_.find({scope, operand.name});
      if (found == names_.end()) continue;
      operand.name = found->second;
      return true;
    }
    return changed;
  }

 private:
  const ptx::Function* function_;
  std::map<std::pair<int, std::string>, std::string> names_;
};

class CallExpander {
 public:
  CallExpander(const ptx::Module& module, const ptx::Function& entry)
      : module_(&module), out_{.name = entry.name, .parameters = entry.parameters, .directives = entry.directives} {
    find_pointed_to();
    copy_body(entry, 0, "");
    out_.scopes[0].registers[kCallPredicate] = {kPred};
    for (auto& [name, variable] : hoisted_) out_.scopes[0].variables.push_back(std::move(variable));
  }

  ptx::Function take() { return std::move(out_); }

 private:
  // No PTX name has a space in it, so these cannot clash with the module's.
  static std::string register_name(std::string_view role) { return fmt::format("{} register", role); }
  std::string new_label() { return fmt::format("label {} of calls", ++labels_); }
  void place_label(const std::string& label) { out_.scopes[0].labels[label] = out_.statements.size(); }

  void emit(const ptx::Statement& at, std::string opcode, std::vector<std::string> modifiers,
            std::vector<ptx::Operand> operands, std::optional<ptx::Operand> guard = {}) {
    out_.statements.push_back({std::move(opcode), std::move(modifiers), std::move(guard), std::move(operands), at.scope,
                               at.ptx_line, at.location});
  }

  void find_pointed_to() {
    for (const ptx::Variable& variable : module_->variables) {
      for (const ptx::Relocation& relocation : variable.relocations) pointed_to_.insert(relocation.symbol);
    }
    for (const auto* functions : {&module_->entries, &module_->functions}) {
      for (const auto& [name, function] : *functions) {
        for (const ptx::Statement& statement : function.statements) {
          if (statement.opcode == "mov" && statement.operands.size() == 2 &&
              module_->functions.contains(statement.operands[1].name))
            pointed_to_.insert(statement.operands[1].name);
        }
      }
    }
  }

  std::string hoist(ptx::Variable variable, std::string name) {
    variable.name = std::move(name);
    if (variable.space == Space::kParameter) variable.space = Space::kLocal;
    ptx::Variable& kept = hoisted_.try_emplace(variable.name, variable).first->second;
    kept.size = std::max(kept.size, variable.size);
    return variable.name;
  }

  std::string pass(const ptx::Variable& variable, const char* role, std::size_t position, int depth) {
    return hoist(variable, fmt::format("{} {} at depth {}", role, position, depth));
  }

  void rename_passed(const ptx::Function& function, int scope, const std::vector<ptx::Operand>& passed,
                     const char* role, int depth, Renaming& renaming) {
    for (std::size_t i = 0; i < passed.size(); ++i) {
      for (int outer = scope;; outer = function.scopes[outer].parent) {
        if (outer < 0) unsupported("calls that pass '{}', which is no .param variable", passed[i].name);
        const std::vector<ptx::Variable>& variables = function.scopes[outer].variables;
        const auto found = std::ranges::find(variables, passed[i].name, &ptx::Variable::name);
        if (found == variables.end()) continue;
        renaming.add(outer, found->name, pass(*found, role, i, depth));
        break;
      }
    }
  }

  Renaming rename_variables(const ptx::Function& function, int depth) {
    Renaming renaming(function);
    for (std::size_t i = 0; depth > 0 && i < function.parameters.size(); ++i)
      renaming.add(0, function.parameters[i].name, pass(function.parameters[i], "argument", i, depth));
    for (std::size_t i = 0; i < function.results.size(); ++i)
      renaming.add(0, function.results[i].name, pass(function.results[i], "result", i, depth));
    for (int scope = 0; depth > 0 && scope < std::ssize(function.scopes); ++scope) {
      for (const ptx::Variable& variable : function.scopes[scope].variables) {
        if (variable.space == Space::kParameter) continue;
        const bool own = variable.space == Space::kLocal;
        renaming.add(scope, variable.name,
                     hoist(variable, own ? fmt::format("{} at depth {}", variable.name, depth) : variable.name));
      }
    }
    for (const ptx::Statement& statement : function.statements) {
      if (statement.opcode != "call") continue;
      const CallParts call(statement);
      rename_passed(function, statement.scope, call.arguments, "argument", depth + 1, renaming);
      rename_passed(function, statement.scope, call.results, "result", depth + 1, renaming);
    }
    return renaming;
  }

  // Its `ret` goes to the label `end`.
  void copy_body(const ptx::Function& function, int depth, const std::string& end) {
    if (out_.statements.size() > kMostExpandedStatements)
      unsupported("calls that expand to more than {} statements", kMostExpandedStatements);
    if (out_.scopes.size() > kMostExpandedScopes)
      unsupported("calls that expand to more than {} scopes", kMostExpandedScopes);
    const Renaming renaming = rename_variables(function, depth);
    const auto base = static_cast<int>(out_.scopes.size());
    for (ptx::Scope scope : function.scopes) {
      if (depth > 0) scope.variables.clear();
      if (depth > 0) scope.parent = scope.parent < 0 ? 0 : base + scope.parent;
      out_.scopes.push_back(std::move(scope));
    }
    active_.push_back(&function);
    std::vector<std::size_t> starts;
    for (ptx::Statement statement : function.statements) {
      starts.push_back(out_.statements.size());
      bool passes = depth > 0;
      for (ptx::Operand& operand : statement.operands) passes |= renaming.apply(statement.scope, operand);
      if (passes && (statement.opcode == "ld" || statement.opcode == "st"))
        std::ranges::replace(statement.modifiers, std::string("param"), std::string("local"));
      statement.scope += base;
      if (statement.opcode == "call") {
        expand(statement, depth + 1);
      } else if (statement.opcode == "ret" && depth > 0) {
        emit(statement, "bra", {}, {name_operand(end)}, statement.guard);
      } else {
        out_.statements.push_back(std::move(statement));
      }
    }
    starts.push_back(out_.statements.size());
    active_.pop_back();
    for (std::size_t scope = 0; scope < function.scopes.size(); ++scope) {
      for (const auto& [label, statement] : function.scopes[scope].labels)
        out_.scopes[base + scope].labels[label] = starts[statement];
    }
  }

  void call_shared_copy(const ptx::Statement& at, const ptx::Function& function, int depth, const std::string& back) {
    const std::string copy = fmt::format("{} at depth {}", module_->function_address(function.name).value_or(0), depth);
    const std::string caller = register_name(copy);
    std::vector<std::string>& callers = out_.scopes[0].jump_tables[copy];
    emit(at, "mov", {"u32"}, {name_operand(caller), {.value = callers.size()}});
    emit(at, "bra", {}, {name_operand(copy)});
    callers.push_back(back);
    if (callers.size() > 1) return;
    out_.scopes[0].registers[caller] = {kB32};
    const std::string end = new_label();
    place_label(copy);
    copy_body(function, depth, end);
    place_label(end);
    emit(at, "brx", {"idx"}, {name_operand(caller), name_operand(copy)});
  }

  void call_through_pointer(const ptx::Statement& at, const CallParts& call, int depth, const std::string& end) {
    const ptx::Operand differs = name_operand(kCallPredicate);
    for (const auto& [name, function] : module_->functions) {
      if (!pointed_to_.contains(name) || function.parameters.size() != call.arguments.size() ||
          function.results.size() != call.results.size())
        continue;
      const std::string next = new_label();
      emit(at, "setp", {"ne", "u64"}, {differs, name_operand(call.target), name_operand(name)});
      emit(at, "bra", {}, {name_operand(next)}, differs);
      call_shared_copy(at, function, depth, end);
      place_label(next);
    }
    emit(at, "call", {"stray"}, {});
  }

  void expand(const ptx::Statement& at, int depth) {
    const CallParts call(at);
    const std::string end = new_label();
    if (std::optional<ptx::Operand> skips = at.guard) {
      skips->negated = !skips->negated;
      emit(at, "bra", {}, {name_operand(end)}, skips);
    }
    const auto defined = module_->functions.find(call.target);
    if (depth > kMostCallDepth) {
      emit(at, "call", {"too_deep"}, {});
    } else if (!module_->function_names.contains(call.target)) {
      call_through_pointer(at, call, depth, end);
    } else if (defined == module_->functions.end()) {
      emit(at, "call", {"external"},
           {name_operand(call.target),
            {.kind = ptx::Operand::kVector, .items = call.results},
            {.kind = ptx::Operand::kVector, .items = call.arguments}});
    } else if (std::ranges::count(active_, &defined->second) != 0) {
      call_shared_copy(at, defined->second, depth, end);
    } else {
      copy_body(defined->second, depth, end);
    }
    place_label(end);
  }

  const ptx::Module* module_;
  ptx::Function out_;
  std::set<std::string> pointed_to_;
  std::map<std::string, ptx::Variable> hoisted_;
  std::vector<const ptx::Function*> active_;
  int labels_ = 0;
};

}  // namespace

ptx::Function expand_calls(const ptx::Module& module, const ptx::Function& entry) {
  return CallExpander(module, entry).take();
}

}  // namespace quantcheck::sim
