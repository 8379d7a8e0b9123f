if(NOT BUILD_TESTING)
  return()
endif()

add_executable(make_checkpoint make_checkpoint.cpp)
target_link_libraries(make_checkpoint PRIVATE quantcheck_checkpoint)

if(NOT QUANTCHECK_CUDA)
  return()
endif()

# Only ci/full runs these three, and so builds them. The linter keeps them up to date.
add_executable(compare_judges EXCLUDE_FROM_ALL compare_judges.cpp)
target_link_libraries(compare_judges PRIVATE quantcheck_properties)
add_dependencies(compare_judges quantcheck product_study)

add_executable(fault_table EXCLUDE_FROM_ALL fault_table.cpp)
target_link_libraries(fault_table PRIVATE quantcheck_properties)
target_compile_definitions(fault_table PRIVATE QUANTCHECK_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
add_dependencies(fault_table quantcheck faults)

add_executable(wgmma_speed EXCLUDE_FROM_ALL wgmma_speed.cu)
quantcheck_for_hopper(wgmma_speed)

add_subdirectory(yardstick)
