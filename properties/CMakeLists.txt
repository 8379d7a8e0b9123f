quantcheck_library(properties
  SOURCES
    acceptance.cpp case_check.cpp case_file.cpp case_plan.cpp check_state.cpp checker.cpp contract.cpp data.cpp explanation.cpp
    judge_power.cpp kernel_report.cpp layer_recipes.cpp live_judge.cpp model_layers.cpp planted_faults.cpp recipes.cpp regressions.cpp
    notes.cpp own_contract.cpp source_places.cpp spoiled_rows.cpp suppressions.cpp
    large/branches.cpp large/large_plan.cpp large/large_run.cpp large/repeated_case.cpp large/shapes.cpp large/siblings.cpp
    contracts/awq.cpp contracts/block_formats.cpp contracts/codes.cpp contracts/common.cpp contracts/exl2.cpp contracts/exl3.cpp
    contracts/exllama.cpp contracts/gptq.cpp contracts/hessian.cpp contracts/marlin.cpp contracts/model.cpp contracts/router.cpp
    diagnosis/alteration.cpp diagnosis/diagnosis.cpp diagnosis/layout_faults.cpp diagnosis/model_faults.cpp
    diagnosis/narrow_sums.cpp diagnosis/pattern.cpp diagnosis/product_faults.cpp diagnosis/quantizer_faults.cpp
    diagnosis/core_sums.cpp diagnosis/operand_faults.cpp diagnosis/trellis_faults.cpp
    judges/exact.cpp judges/exl2_quantizer.cpp judges/exl3.cpp judges/gptq_quantizer.cpp judges/hessian.cpp judges/replay.cpp
    judges/intervals.cpp judges/transformer.cpp
    products/arithmetic.cpp products/contract.cpp products/decoys.cpp products/formats.cpp products/judge.cpp products/probes.cpp
    products/exl3_product.cpp products/product.cpp products/rotations.cpp products/strides.cpp products/tensor_parallel.cpp
    products/inner_errors.cpp products/narrow/contract.cpp products/narrow/gguf_family.cpp products/narrow/operand_families.cpp
    products/narrow/probes.cpp
    contracts/activation_quantizers.cpp contracts/operand_dequantizers.cpp contracts/swizzles.cpp diagnosis/rounding_faults.cpp
    judges/block_quantizer.cpp rounding/declared_rules.cpp rounding/edge_values.cpp rounding/layouts.cpp rounding/quantization.cpp
    products/ranges.cpp diagnosis/expert_faults.cpp
    experts/align.cpp experts/arithmetic.cpp experts/contracts.cpp experts/formats.cpp experts/layer.cpp experts/layer_judge.cpp
    experts/layouts.cpp experts/matmul.cpp experts/routing.cpp experts/stack.cpp
    contracts/scaled.cpp contracts/weights_only.cpp diagnosis/packing_faults.cpp format_text.cpp scaled/declaration.cpp
    scaled/layers.cpp scaled/windows.cpp
    declared_key.cpp products/arithmetic_keys.cpp
    declare/accuracy.cpp declare/candidates.cpp declare/redeclared.cpp declare/search.cpp
    report/declaration.cpp report/document.cpp report/text.cpp
  LINK quantcheck_checkpoint quantcheck_device rapidcheck Threads::Threads ZLIB::ZLIB)

if(NOT QUANTCHECK_CUDA)
  return()
endif()

quantcheck_test(properties
  SOURCES tests/checker_test.cpp tests/diagnosis_test.cpp tests/finding_kinds_test.cpp tests/judges_test.cpp
          tests/kernels_test.cpp tests/products_test.cpp tests/power_test.cpp tests/product_types_test.cpp tests/recipes_test.cpp
          tests/narrow_products_test.cpp
          tests/rounding_test.cpp tests/experts_test.cpp
          tests/scaled_formats_test.cpp tests/declare_test.cpp
  LINK quantcheck_properties DEPENDS quantcheck faults)
