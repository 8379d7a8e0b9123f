// The search for a declaration, on references that compute by a known one.
#include <gmock/gmock.h>

#include "device/runner/testing.hpp"
#include "properties/declare/search.hpp"
#include "properties/tests/function_subject.hpp"

namespace quantcheck {
namespace {

using RunJob = std::function<Outcome(const Job&)>;

// `spoil` changes the inputs first, as a faulty kernel would misread them.
RunJob reference_under(const Contract& contract, const std::string& arithmetic,
                       const std::function<void(Problem&)>& spoil = {}) {
  return [&contract, arithmetic, spoil](const Job& job) {
    const auto outputs_of = [&](const Job& call) {
      Problem problem{call.scalars, {}, {arithmetic}};
      for (const Argument& argument : call.arguments) {
        if (argument.role != Role::kOutput) problem.inputs[argument.name] = argument.value;
      }
      if (spoil) spoil(problem);
      return contract.expected(problem);
    };
    Outcome outcome;
    try {
      outcome.runs = {outputs_of(job)};
    } catch (const std::runtime_error& error) {
      // The reference takes no rows of NaN.
      outcome.refusal = error.what();
    }
    return outcome;
  };
}

FoundDeclaration declare_function(const Contract& contract, const std::string& accepts, RunJob function) {
  FunctionSubject subject({.name = "function",
                           .contract = contract.name,
                           .accepts = accepts,
                           .arithmetic = "a=b",
                           .format = contract.format},
                          std::move(function));
  return find_declaration(subject, {.large_cases = false});
}

constexpr const char* kSmallGptq = "bits=4 group_size=32 k<=64 n<=32 m<=9";

struct KnownArithmetic {
  const char* contract;
  const char* accepts;
  const char* arithmetic;
  const char* format = "";
};

TEST(Declare, FindsWhatAReferenceComputesBy) {
  for (const auto& [name, accepts, arithmetic, format] : std::initializer_list<KnownArithmetic>{
           {"gptq.matmul", kSmallGptq, "weights=rounded_offset rounding=toward_zero subnormals=flushed"},
           {"nvfp4.matmul", "x_dtype=f16 scale_layout=plain k<=64 n<=20 m<=9",
            "weights=rounded_once global_scale=in_weight"},
           {"exl3.matmul", "dtype=f16 k=128 n=128 m<=2", "input=exact output=once"},
           {"fp8.quantize", "x_scaling=token k<=128 m<=9",
            "scale=reciprocal least_maximum=3e-06 ties=away zero_sign=dropped"},
           // The reference writes zeros to the rows of dropped routes.
           {"moe.matmul", "bits=4 group_size=32 k<=64 n<=32 m<=9 experts<=8 layout=routed",
            "weights=exact router_weights=after_rounding dropped_rows=free", "gptq"},
           {"moe.layer", "bits=4 group_size=32 k=32 n=32 m<=9 experts<=8 dtype=f16",
            "swiglu=before_rounding routes=exact", "gptq"},
           {"nvfp4.dequantize", "k<=128 n<=9", "scale_type=io"}}) {
    const Contract& contract = find_contract(name, format);
    const FoundDeclaration found = declare_function(contract, accepts, reference_under(contract, arithmetic));
    EXPECT_EQ(found.report.status(), Status::kPassed) << name << ": " << describe(found.report.findings);
    EXPECT_EQ(found.report.kernel.arithmetic, arithmetic);
    for (const DeclaredPart& part : found.parts) EXPECT_THAT(part.effect, testing::EndsWith(".")) << part.pair;
  }
}

TEST(Declare, NamesAFaultThatHidesBehindUndeclaredArithmetic) {
  const Contract& contract = find_contract("gptq.matmul");
  const auto drop_bias = [](Problem& problem) { problem.scalars["bias_dtype"] = std::string("none"); };
  const FoundDeclaration found =
      declare_function(contract, kSmallGptq, reference_under(contract, "weights=rounded_offset", drop_bias));
  EXPECT_TRUE(found.is_unexplained);
  EXPECT_EQ(found.report.status(), Status::kFault);
  EXPECT_EQ(found.report.diagnosis.cause, "bias_missing");
}

// Under the loosest declarations, zeros are within every bound.
TEST(Declare, FindsNothingForZeros) {
  const FoundDeclaration found = declare_function(find_contract("gptq.matmul"),
                                                  std::string(kSmallGptq) + " dtype=bf16 bias_dtype=none", give_zeros);
  EXPECT_TRUE(found.is_unexplained);
  EXPECT_EQ(found.report.status(), Status::kFault);
}

TEST(Declare, EveryListedValueCanBeDeclared) {
  for (const Contract& contract : all_contracts()) {
    EXPECT_EQ(contract.has_arithmetic(), !contract.arithmetic_keys.empty()) << contract.name;
    if (!contract.product) continue;
    const auto parse = [&](const std::string& text) { return contract.as_product().arithmetic(text, DType::kF16); };
    for (const DeclaredKey& key : contract.arithmetic_keys) {
      for (const KeyValue& value : key.values) {
        for (const std::string& text : key.declarations_of(value)) EXPECT_NO_THROW(parse(text)) << text;
      }
      const Arithmetic usual = parse(fmt::format("{}={}", key.name, key.usual));
      EXPECT_FALSE(usual.is_weaker_than(parse("")) || parse("").is_weaker_than(usual)) << contract.name << key.name;
    }
  }
}

}  // namespace
}  // namespace quantcheck
