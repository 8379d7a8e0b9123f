add_executable(quantcheck
  baseline.cpp bench_command.cpp check_command.cpp golden_command.cpp list_command.cpp main.cpp new_command.cpp
  report_formats.cpp reporter.cpp sim_command.cpp subjects.cpp user_files.cpp checkpoint_commands.cpp convert_command.cpp
  infer_commands.cpp pipeline.cpp worker_command.cpp doctor_command.cpp help_examples.cpp interruption.cpp
  outputs.cpp terminal.cpp gguf_report.cpp declare_command.cpp)
target_link_libraries(quantcheck PRIVATE quantcheck_bench quantcheck_golden quantcheck_quant quantcheck_transcode CLI11::CLI11)
target_compile_definitions(quantcheck PRIVATE QUANTCHECK_VERSION="${PROJECT_VERSION}")
quantcheck_batch_sources(quantcheck)
add_dependencies(quantcheck cpu_kernels cpu_baselines)

quantcheck_test(checkpoint_commands UNOPTIMISED
                SOURCES tests/gguf_test.cpp tests/inspect_test.cpp tests/porting_test.cpp tests/repack_test.cpp
                LINK quantcheck_golden quantcheck_transcode DEPENDS quantcheck)
if(BUILD_TESTING)
  quantcheck_plugin(bad_workers DIRECTORY "${QUANTCHECK_TEST_DIR}" SOURCES ../faults/bad_workers.cpp)
endif()
# The GPU bundle builds this program too, so it does not depend on the faulty plug-ins that some of its tests load.
quantcheck_test(pipeline UNOPTIMISED
                         SOURCES tests/convert_test.cpp tests/infer_test.cpp tests/resume_test.cpp tests/worker_test.cpp
                                 tests/outputs_test.cpp tests/whole_model_test.cpp tests/schemes_test.cpp
                                 ../quant/tests/optimizer_test.cpp
                LINK quantcheck_quant DEPENDS quantcheck make_tiny_model make_checkpoint)
if(NOT QUANTCHECK_CUDA)
  return()
endif()

add_dependencies(quantcheck cuda_kernels hopper_kernels cuda_baselines simulator)
if(NOT BUILD_TESTING)
  return()
endif()

target_sources(pipeline_test PRIVATE tests/cuda_pipeline_test.cpp)

# The same program, with its kernels embedded in each of the ways that nvcc has.
function(sample_program name architectures runtime)
  add_executable(${name} tests/sample_program.cu)
  target_compile_options(${name} PRIVATE ${ARGN})
  set_target_properties(${name} PROPERTIES CUDA_ARCHITECTURES "${architectures}" CUDA_RUNTIME_LIBRARY ${runtime}
                        RUNTIME_OUTPUT_DIRECTORY "${QUANTCHECK_TEST_DIR}")
  add_dependencies(cli_test ${name})
endfunction()

add_library(fake_driver SHARED tests/fake_driver.cpp)
set_target_properties(fake_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY "${QUANTCHECK_TEST_DIR}/fake_gpu")

quantcheck_test(cli UNOPTIMISED
                    SOURCES tests/bench_test.cpp tests/check_test.cpp tests/golden_test.cpp tests/regressions_test.cpp tests/sim_test.cpp
                            tests/sources_test.cpp tests/alarms_test.cpp tests/cards_test.cpp tests/released_test.cpp
                            tests/trust_test.cpp tests/own_formats_test.cpp tests/declare_test.cpp tests/hopper_test.cpp
                    LINK quantcheck_golden ZLIB::ZLIB
                DEPENDS quantcheck faults fake_driver record_instructions replay_captures hopper_cases gemv_speed make_tiny_model)
target_compile_definitions(cli_test PRIVATE QUANTCHECK_CMAKE="${CMAKE_COMMAND}" QUANTCHECK_CTEST="${CMAKE_CTEST_COMMAND}"
                           QUANTCHECK_GENERATOR="${CMAKE_GENERATOR}" QUANTCHECK_CXX="${CMAKE_CXX_COMPILER}")
sample_program(sample_zstd 80 Shared)
sample_program(sample_lz4 80 Shared --compress-mode=speed --default-stream=per-thread)
sample_program(sample_plain 80-virtual Shared --compress-mode=none)
sample_program(sample_sm90 90 Shared)
sample_program(sample_no_ptx 80-real Shared)
sample_program(sample_static 80 Static)
sample_program(sample_other_code "80-virtual;90-real" Shared)
