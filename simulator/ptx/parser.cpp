// Modules, declarations and function bodies.
#include <algorithm>
#include <array>
#include <bit>
#include <regex>

#include "simulator/finding.hpp"
#include "simulator/ptx/operands.hpp"

namespace quantcheck::sim::ptx {
namespace {

constexpr std::uint64_t kMaxVariableBytes = std::uint64_t{1} << 34;

// The directives between a state space and a name.
struct Qualifiers {
  std::optional<Type> type;
  std::uint64_t vector_length = 1;
  std::uint64_t alignment = 0;
};

class Parser {
 public:
  explicit Parser(std::string_view text) : lexer_(text) {}

  Module parse() {
    if (!lexer_.take_if_directive("version")) lexer_.fail_expecting("'.version'");
    lexer_.expect(Token::kNumber, "a version");
    if (!lexer_.take_if_directive("target")) lexer_.fail_expecting("'.target'");
    do {
      const std::string_view target = lexer_.expect(Token::kName, "a target");
      if (target.starts_with("sm_")) module_.target = target;
    } while (lexer_.take_if(','));
    while (lexer_.peek().kind != Token::kEnd) parse_top_level();
    return std::move(module_);
  }

 private:
  void parse_top_level() {
    const bool external = lexer_.take_if_directive("extern");
    for (const char* linkage : {"visible", "weak", "common"}) lexer_.take_if_directive(linkage);
    const int line = lexer_.peek().line;
    const std::string_view directive = lexer_.expect(Token::kDirective, "a directive");
    if (const auto space = parse_space(directive)) {
      parse_variables(*space, external, module_.variables);
    } else if (directive == "entry" || directive == "func") {
      parse_function(directive == "entry");
    } else if (directive == "address_size") {
      const std::uint64_t bits = parse_unsigned(lexer_);
      if (bits == 32) unsupported("32-bit addressing");
      if (bits != 64) malformed_ptx(lexer_.peek().line, "the address size must be 32 or 64, not {}", bits);
    } else if (directive == "file") {
      const auto number = static_cast<int>(parse_unsigned(lexer_));
      module_.files[number] = lexer_.expect(Token::kString, "a file name");
      static const std::regex kToolkitHeader(R"((cuda_(fp|bf)\d+|sm_\d+_\w+|device_\w+|/crt/\w+)\.hpp$|/cccl/)");
      if (std::regex_search(module_.files[number], kToolkitHeader)) module_.toolkit_files.insert(number);
      while (lexer_.take_if(',')) parse_unsigned(lexer_);
    } else if (directive == "section") {
      skip_past('}');
    } else if (directive == "pragma" || directive == "alias") {
      skip_past(';');
    } else {
      malformed_ptx(line, "unknown directive '.{}'", directive);
    }
  }

  void skip_past(char symbol) {
    while (!lexer_.at(symbol) && lexer_.peek().kind != Token::kEnd) lexer_.take();
    lexer_.expect(symbol);
  }

  Qualifiers parse_qualifiers() {
    Qualifiers qualifiers;
    while (lexer_.peek().kind == Token::kDirective) {
      const std::string_view word = lexer_.take().text;
      if (word == "align") {
        qualifiers.alignment = parse_unsigned(lexer_);
        if (!std::has_single_bit(qualifiers.alignment) || qualifiers.alignment > kMaxVariableBytes)
          malformed_ptx(lexer_.peek().line, "the alignment {} is no power of two, or too large", qualifiers.alignment);
      } else if (word == "attribute") {
        skip_past(')');
      } else if (word == "v2" || word == "v4") {
        qualifiers.vector_length = word[1] - '0';
      } else if (const auto type = parse_type(word)) {
        qualifiers.type = type;
      }
    }
    return qualifiers;
  }

  Variable parse_variable(Space space, const Qualifiers& qualifiers) {
    const int line = lexer_.peek().line;
    Variable variable{.name = std::string(lexer_.expect(Token::kName, "a name")), .space = space};
    // A function may take a predicate in a register.
    if (!qualifiers.type || (*qualifiers.type == kPred && space != Space::kParameter))
      malformed_ptx(line, "'{}' has no storable type", variable.name);
    variable.size = qualifiers.type->bytes() * qualifiers.vector_length;
    variable.alignment = std::max({qualifiers.alignment, variable.size, std::uint64_t{1}});
    bool unsized = false;
    while (lexer_.take_if('[')) {
      unsized = unsized || lexer_.at(']');
      const std::uint64_t extent = lexer_.at(']') ? 0 : parse_unsigned(lexer_);
      if (variable.size > 0 && extent > kMaxVariableBytes / variable.size)
        malformed_ptx(line, "'{}' is too large", variable.name);
      variable.size *= extent;
      lexer_.expect(']');
    }
    if (lexer_.take_if('=')) append_initialiser(variable, parse_operand(lexer_), *qualifiers.type);
    if (unsized) variable.size = variable.initial.size();
    if (variable.initial.size() > variable.size) malformed_ptx(line, "'{}' has too many initial values", variable.name);
    return variable;
  }

  static void append_initialiser(Variable& variable, const Operand& value, Type type) {
    if (value.kind == Operand::kVector) {
      for (const Operand& item : value.items) append_initialiser(variable, item, type);
      return;
    }
    const std::optional<std::uint64_t> known = literal_bits(value, type);
    const Operand& symbol = value.kind == Operand::kList && value.items.size() == 1 ? value.items[0] : value;
    if (symbol.kind == Operand::kName && type.is_wide()) {
      variable.relocations.push_back(
          {variable.initial.size(), symbol.name, symbol.value + (&symbol == &value ? 0 : value.value)});
    } else if (!known) {
      variable.has_odd_initialiser = true;
    }
    const std::uint64_t bits = known.value_or(0);
    const auto* bytes = reinterpret_cast<const std::byte*>(&bits);
    variable.initial.insert(variable.initial.end(), bytes, bytes + type.bytes());
  }

  void parse_variables(Space space, bool external, std::vector<Variable>& variables) {
    const Qualifiers qualifiers = parse_qualifiers();
    do {
      variables.push_back(parse_variable(space, qualifiers));
      variables.back().external = external;
    } while (lexer_.take_if(','));
    lexer_.expect(';');
  }

  void parse_registers(Scope& scope) {
    const Qualifiers qualifiers = parse_qualifiers();
    do {
      std::string name(lexer_.expect(Token::kName, "a register"));
      RegisterDeclaration declaration{qualifiers.vector_length == 1 ? qualifiers.type : std::nullopt};
      if (lexer_.take_if('<')) {
        declaration.count = parse_unsigned(lexer_);
        lexer_.expect('>');
        name += "<>";  // A scope may declare both a and a<2>, as Triton's conversions do.
      }
      scope.registers[name] = declaration;
    } while (lexer_.take_if(','));
    lexer_.expect(';');
  }

  std::vector<Variable> parse_parameters() {
    std::vector<Variable> parameters;
    if (!lexer_.take_if('(') || lexer_.take_if(')')) return parameters;
    do {
      parameters.push_back(parse_variable(Space::kParameter, parse_qualifiers()));
    } while (lexer_.take_if(','));
    lexer_.expect(')');
    return parameters;
  }

  void parse_function(bool is_entry) {
    Function function;
    if (!is_entry) function.results = parse_parameters();
    function.name = lexer_.expect(Token::kName, "a function name");
    module_.function_names.insert(function.name);
    function.parameters = parse_parameters();
    while (lexer_.peek().kind == Token::kDirective) {
      const std::string directive(lexer_.take().text);
      if (directive == "pragma") skip_past(';');
      std::vector<std::uint64_t>& numbers = function.directives[directive];
      while (lexer_.peek().kind == Token::kNumber || lexer_.take_if(',')) numbers.push_back(parse_unsigned(lexer_));
    }
    if (lexer_.take_if(';')) return;
    parse_body(function);
    auto& functions = is_entry ? module_.entries : module_.functions;
    functions.emplace(std::string(function.name), std::move(function));
  }

  void parse_body(Function& function) {
    lexer_.expect('{');
    function.scopes.emplace_back();
    location_ = -1;
    for (int scope = 0; scope >= 0;) {
      if (lexer_.take_if('{')) {
        function.scopes.push_back({.parent = scope});
        scope = static_cast<int>(function.scopes.size()) - 1;
      } else if (lexer_.take_if('}')) {
        scope = function.scopes[scope].parent;
      } else if (lexer_.peek().kind == Token::kDirective) {
        parse_body_directive(function.scopes[scope]);
      } else if (!lexer_.take_if(';')) {
        parse_statement(function, scope);
      }
    }
  }

  void parse_body_directive(Scope& scope) {
    const Token directive = lexer_.take();
    if (const auto space = parse_space(directive.text)) {
      parse_variables(*space, false, scope.variables);
    } else if (directive.text == "reg") {
      parse_registers(scope);
    } else if (directive.text == "loc") {
      parse_location();
    } else if (directive.text == "branchtargets") {
      do {
        scope.jump_tables[latest_label_].emplace_back(lexer_.expect(Token::kName, "a label"));
      } while (lexer_.take_if(','));
    } else if (directive.text == "pragma" || directive.text == "callprototype" || directive.text == "calltargets") {
      skip_past(';');
    } else {
      malformed_ptx(directive.line, "unknown directive '.{}' in a function", directive.text);
    }
  }

  using Position = std::array<int, 3>;  // File, line, column.

  Position parse_position() {
    Position position{};
    for (int& number : position) number = static_cast<int>(parse_unsigned(lexer_));
    return position;
  }

  void parse_location() {
    const Position position = parse_position();
    Location location{position[0], position[1]};
    while (lexer_.take_if(',')) {
      if (lexer_.expect(Token::kName, "'function_name' or 'inlined_at'") == "inlined_at") {
        const auto caller = latest_location_at_.find(parse_position());
        if (caller != latest_location_at_.end()) location.inlined_at = caller->second;
      } else {
        lexer_.expect(Token::kName, "a label");
        if (lexer_.take_if('+')) parse_unsigned(lexer_);
      }
    }
    latest_location_at_[position] = static_cast<int>(module_.locations.size());
    // Line 0 marks code that the compiler moved or merged. The line before it says more.
    if (location.line != 0) location_ = latest_location_at_[position];
    module_.locations.push_back(location);
  }

  void parse_statement(Function& function, int scope) {
    Statement statement{.scope = scope, .ptx_line = lexer_.peek().line, .location = location_};
    if (lexer_.take_if('@')) {
      statement.guard = Operand{.kind = Operand::kName, .negated = lexer_.take_if('!')};
      statement.guard->name = lexer_.expect(Token::kName, "a predicate");
    }
    statement.opcode = lexer_.expect(Token::kName, "an instruction or '}'");
    if (!statement.guard && lexer_.take_if(':')) {
      function.scopes[scope].labels[statement.opcode] = function.statements.size();
      latest_label_ = statement.opcode;
      return;
    }
    while (lexer_.peek().kind == Token::kDirective) statement.modifiers.emplace_back(lexer_.take().text);
    if (!lexer_.at(';')) {
      do {
        statement.operands.push_back(parse_operand(lexer_));
      } while (lexer_.take_if(','));
    }
    lexer_.expect(';');
    function.statements.push_back(std::move(statement));
  }

  Lexer lexer_;
  Module module_;
  int location_ = -1;
  std::string latest_label_;
  std::map<Position, int> latest_location_at_;
};

}  // namespace

Module parse_module(std::string_view text) { return Parser(text).parse(); }

}  // namespace quantcheck::sim::ptx
