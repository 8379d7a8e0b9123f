# Without QUANTCHECK_FUZZ only the linter compiles them, which keeps them up to date.
set(targets config gguf ptx safetensors)
if(NOT QUANTCHECK_FUZZ)
  if(BUILD_TESTING)
    add_library(fuzz_sources OBJECT EXCLUDE_FROM_ALL config.cpp gguf.cpp ptx.cpp safetensors.cpp write_seeds.cpp)
    target_link_libraries(fuzz_sources PRIVATE quantcheck_checkpoint)
  endif()
  return()
endif()

add_executable(write_fuzz_seeds write_seeds.cpp)
target_link_libraries(write_fuzz_seeds PRIVATE quantcheck_checkpoint)
add_custom_target(fuzzers DEPENDS write_fuzz_seeds)
foreach(target IN LISTS targets)
  add_executable(fuzz_${target} ${target}.cpp)
  target_link_libraries(fuzz_${target} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${target})
endforeach()
target_link_libraries(fuzz_config PRIVATE quantcheck_checkpoint)
target_link_libraries(fuzz_gguf PRIVATE quantcheck_checkpoint)
target_link_libraries(fuzz_safetensors PRIVATE quantcheck_checkpoint)

# Decoded instructions point at the code that runs them, so the decoder links with the machine up to a warp. What
# schedules launches is left out, since it needs CUDA's headers.
set(simulator "${PROJECT_SOURCE_DIR}/simulator")
file(GLOB decoder CONFIGURE_DEPENDS "${simulator}/*.cpp" "${simulator}/ptx/*.cpp" "${simulator}/program/*.cpp"
     "${simulator}/instructions/*.cpp" "${simulator}/checks/*.cpp" "${simulator}/machine/*.cpp")
list(FILTER decoder EXCLUDE REGEX "/(block|card|global_race|grid|harmless_races|launch_check|stream_race|thread_pool|wave)\\.cpp$")
quantcheck_library(ptx_decoder SOURCES ${decoder} LINK fmt::fmt PkgConfig::HWY)
# No instruction is run, so one instruction set is enough.
target_compile_definitions(quantcheck_ptx_decoder PRIVATE HWY_COMPILE_ONLY_STATIC)
target_link_libraries(fuzz_ptx PRIVATE quantcheck_ptx_decoder)
