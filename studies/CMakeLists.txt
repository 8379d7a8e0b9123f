if(NOT BUILD_TESTING)
  return()
endif()

add_executable(make_checkpoint make_checkpoint.cpp)
target_link_libraries(make_checkpoint PRIVATE quantcheck_checkpoint)

if(NOT QUANTCHECK_CUDA)
  return()
endif()

add_executable(compare_judges compare_judges.cpp)
target_link_libraries(compare_judges PRIVATE quantcheck_properties)
add_dependencies(compare_judges quantcheck product_study)

add_executable(fault_table fault_table.cpp)
target_link_libraries(fault_table PRIVATE quantcheck_properties)
target_compile_definitions(fault_table PRIVATE QUANTCHECK_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
add_dependencies(fault_table quantcheck faults)

add_subdirectory(yardstick)
