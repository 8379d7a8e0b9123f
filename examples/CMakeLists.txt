# As prebuilt plug-ins. cli/tests checks the examples from source.
if(NOT BUILD_TESTING)
  return()
endif()

quantcheck_plugin(shuffle_plugin DIRECTORY "${QUANTCHECK_TEST_DIR}" SOURCES shuffle_plugin.cu)
quantcheck_plugin(host_plugin DIRECTORY "${QUANTCHECK_TEST_DIR}" SOURCES host_plugin.cpp)
add_test(NAME Examples.Prebuilt COMMAND quantcheck check $<TARGET_FILE:shuffle_plugin> $<TARGET_FILE:host_plugin>)
set_tests_properties(Examples.Prebuilt PROPERTIES LABELS examples)
