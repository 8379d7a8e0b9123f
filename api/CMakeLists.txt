# libquantcheck.so: include/quantcheck/library.h.
add_library(quantcheck_library SHARED callback_subject.cpp cases.cpp check.cpp exchange.cpp gguf_layers.cpp layers.cpp own_contract.cpp
  worker.cpp)
target_link_libraries(quantcheck_library PRIVATE quantcheck_golden)
# A process that loads it may have its own Eigen, JSON or fmt, in other versions.
file(CONFIGURE OUTPUT exports.map CONTENT "{ global: qc_*; local: *; };\n")
target_link_options(quantcheck_library PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map")
set_target_properties(quantcheck_library PROPERTIES OUTPUT_NAME quantcheck LIBRARY_OUTPUT_DIRECTORY "${QUANTCHECK_LIBRARY_DIR}")
quantcheck_batch_sources(quantcheck_library)
install(TARGETS quantcheck_library LIBRARY DESTINATION lib/quantcheck)
