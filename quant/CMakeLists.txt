quantcheck_library(quant
  SOURCES
    runtime.cpp text.cpp values.cpp
    model/architecture.cpp model/decoder.cpp model/layout.cpp model/linear.cpp model/product_form.cpp model/states.cpp
    model/weights.cpp
    infer/generate.cpp infer/likelihood.cpp infer/perplexity.cpp
    convert/awq_scales.cpp convert/calibration.cpp convert/candidates.cpp convert/compile.cpp convert/conversion.cpp
    convert/job_folder.cpp convert/module_file.cpp convert/module_steps.cpp convert/optimizer.cpp convert/options.cpp
    convert/quantizers.cpp convert/strategy.cpp
  LINK quantcheck_checkpoint quantcheck_device ZLIB::ZLIB)
set_target_properties(quantcheck_quant PROPERTIES UNITY_BUILD_BATCH_SIZE 13)
target_compile_definitions(quantcheck_quant PRIVATE QUANTCHECK_SETUP_PYTHON="${PROJECT_SOURCE_DIR}/.tools/python/bin/python3")
configure_file(../python/quantcheck/text.py "${QUANTCHECK_LIBRARY_DIR}/python/quantcheck/text.py" COPYONLY)

if(BUILD_TESTING)
  add_executable(make_tiny_model tests/make_tiny_model.cpp)
  target_link_libraries(make_tiny_model PRIVATE quantcheck_quant)
endif()
