quantcheck_library(quant
  SOURCES
    runtime.cpp text.cpp
    model/architecture.cpp model/decoder.cpp model/layout.cpp model/linear.cpp model/product_form.cpp model/states.cpp
    model/routing.cpp model/stacked_experts.cpp model/weights.cpp
    infer/generate.cpp infer/likelihood.cpp infer/perplexity.cpp
    convert/awq_scales.cpp convert/calibration.cpp convert/candidates.cpp convert/compile.cpp convert/conversion.cpp
    convert/factoring.cpp convert/job_folder.cpp convert/job_state.cpp
    convert/module_file.cpp convert/module_steps.cpp convert/optimizer.cpp
    convert/options.cpp convert/quantizers.cpp convert/strategy.cpp convert/target.cpp
    remote/connection.cpp remote/dispatcher.cpp remote/unit.cpp
  LINK quantcheck_checkpoint quantcheck_device ZLIB::ZLIB Threads::Threads)
math(EXPR batch_size "2 * ${QUANTCHECK_BATCH_SIZE}") # Its sources are short, and its headers many.
set_target_properties(quantcheck_quant PROPERTIES UNITY_BUILD_BATCH_SIZE ${batch_size})
target_compile_definitions(quantcheck_quant PRIVATE QUANTCHECK_VERSION="${PROJECT_VERSION}"
                           QUANTCHECK_SETUP_PYTHON="${QUANTCHECK_REMEMBERED_PYTHON}")


# Optional, and in a library of its own. The code is generated now, since the linter needs it without a build.
pkg_check_modules(GRPC IMPORTED_TARGET grpc++ protobuf)
find_program(PROTOC protoc)
find_program(PROTOC_GRPC grpc_cpp_plugin)
if(GRPC_FOUND AND PROTOC AND PROTOC_GRPC)
  set(generated "${CMAKE_CURRENT_BINARY_DIR}/generated")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS remote/worker.proto)
  if("${CMAKE_CURRENT_SOURCE_DIR}/remote/worker.proto" IS_NEWER_THAN "${generated}/worker.pb.cc")
    file(MAKE_DIRECTORY "${generated}")
    execute_process(COMMAND "${PROTOC}" "--plugin=protoc-gen-grpc=${PROTOC_GRPC}" "--cpp_out=${generated}" "--grpc_out=${generated}" worker.proto
                    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}/remote" COMMAND_ERROR_IS_FATAL ANY)
  endif()
  quantcheck_plugin(grpc_transport DIRECTORY "${QUANTCHECK_LIBRARY_DIR}"
                    SOURCES remote/grpc_transport.cpp "${generated}/worker.pb.cc" "${generated}/worker.grpc.pb.cc" LINK PkgConfig::GRPC)
  target_include_directories(grpc_transport SYSTEM PRIVATE "${generated}")
  add_dependencies(quantcheck_quant grpc_transport)
  install(TARGETS grpc_transport DESTINATION lib/quantcheck)
endif()

if(BUILD_TESTING)
  add_executable(make_tiny_model tests/make_tiny_model.cpp)
  target_link_libraries(make_tiny_model PRIVATE quantcheck_quant)
endif()
