# Libraries that can replace CUDA's in an unchanged program: the same sonames, symbol versions and functions.

# Exports what matches `patterns` under the symbol version `soname`, which is also the file's name. The real driver's
# symbols have no version, so what is linked against its stand-in must not ask for one.
function(simulator_library target soname patterns)
  set(script "${CMAKE_CURRENT_BINARY_DIR}/${target}.ld")
  string(REPLACE libcuda.so.1 "" version ${soname})
  file(CONFIGURE OUTPUT "${script}" CONTENT "VERSION { ${version} { global: ${patterns}local: *; }; }\n")
  add_library(${target} SHARED ${ARGN})
  target_link_options(${target} PRIVATE "${script}" LINKER:--no-undefined)
  target_link_libraries(${target} PUBLIC quantcheck_simulator_headers)
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME ${soname} SUFFIX "" LINK_DEPENDS "${script}"
                        LIBRARY_OUTPUT_DIRECTORY "${QUANTCHECK_LIBRARY_DIR}/sim" INSTALL_RPATH "$ORIGIN")
  add_dependencies(simulator ${target})
  install(TARGETS ${target} LIBRARY DESTINATION lib/quantcheck/sim)
endfunction()

# simulator_stand_in(target REAL ... SONAME ... PREFIX ... REFUSAL ... SOURCES ... [EXPORTS_SIMULATOR])
#
# It has all functions of the real library that start with PREFIX. Those that SOURCES lack report themselves as
# unsupported and return REFUSAL.
function(simulator_stand_in target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "EXPORTS_SIMULATOR" "REAL;SONAME;PREFIX;REFUSAL" "SOURCES")
  get_target_property(real_file ${arg_REAL} IMPORTED_LOCATION)
  execute_process(COMMAND "${CMAKE_NM}" --dynamic --defined-only "${real_file}" OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL " T _*${arg_PREFIX}[A-Za-z0-9_]*" functions "${symbols}")
  list(TRANSFORM functions REPLACE "^ T " "")
  list(REMOVE_DUPLICATES functions)

  set(refusals "extern \"C\" int qc_sim_refuse(const char* function);\n")
  # A form for per-thread default streams hands its arguments on unread. None has a floating-point one, or more than these.
  string(APPEND refusals [=[
extern "C" void qc_sim_use_per_thread_stream(int enabled);
#define WORDS(T) T a, T b, T c, T d, T e, T f, T g, T h, T i, T j, T k, T l
#define PER_THREAD(name, plain)                                            \
  extern "C" int name##_target(WORDS(long)) asm(#plain);                   \
  extern "C" [[gnu::no_sanitize("address")]] int name(WORDS(long)) {       \
    qc_sim_use_per_thread_stream(1);                                       \
    const int result = name##_target(WORDS());                             \
    qc_sim_use_per_thread_stream(0);                                       \
    return result;                                                         \
  }
]=])
  foreach(name IN LISTS functions)
    if(name MATCHES "^(.+)_pt(sz|ds)$" AND CMAKE_MATCH_1 IN_LIST functions)
      string(APPEND refusals "PER_THREAD(${name}, ${CMAKE_MATCH_1})\n")
    else()
      string(APPEND refusals "extern \"C\" [[gnu::weak]] int ${name}() { qc_sim_refuse(__func__); return ${arg_REFUSAL}; }\n")
    endif()
  endforeach()
  set(patterns "${arg_PREFIX}*; __${arg_PREFIX}*; ")
  if(arg_EXPORTS_SIMULATOR)
    string(APPEND patterns "qc_sim_*; _ZN*10quantcheck3sim*; _ZT?N10quantcheck3sim*; ")
  endif()
  set(generated "${CMAKE_CURRENT_BINARY_DIR}/${target}_generated.cpp")
  file(CONFIGURE OUTPUT "${generated}" CONTENT "${refusals}")
  set_source_files_properties("${generated}" PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O0)

  simulator_library(${target} ${arg_SONAME} "${patterns}" ${arg_SOURCES} "${generated}")
  set_target_properties(${target} PROPERTIES STAND_IN_FUNCTIONS "${functions}")
  quantcheck_batch_sources(${target})
endfunction()

# The stand-in for the driver, libcuda.so.1, with every function that cuda.h names. Each calls the simulator's
# (runtime/driver.hpp), or else reports itself as unsupported. The simulator gets such a refusal for each name too.
function(simulator_driver target simulator)
  find_file(driver_header cuda.h PATHS ${CUDAToolkit_INCLUDE_DIRS} NO_DEFAULT_PATH NO_CACHE REQUIRED)
  file(STRINGS "${driver_header}" lines REGEX "CUDAAPI cu|#define cu")
  string(REGEX MATCHALL "cu[A-Z][A-Za-z0-9_]*" functions "${lines}")
  string(REGEX MATCHALL "PT[SD][ZS]\\(cu[A-Za-z0-9_]*" per_thread "${lines}")
  list(TRANSFORM per_thread REPLACE "PTSZ\\((.*)" "\\1_ptsz")
  list(TRANSFORM per_thread REPLACE "PTDS\\((.*)" "\\1_ptds")
  list(APPEND functions ${per_thread})
  list(REMOVE_DUPLICATES functions)

  # A symbol such as cuMemAlloc_v2 is what cuda.h means by cuMemAlloc. The symbol cuMemAlloc has older parameters.
  set(calls "")
  foreach(symbol IN LISTS functions)
    string(REGEX REPLACE "_pt(sz|ds)$" "" plain ${symbol})
    string(COMPARE NOTEQUAL ${plain} ${symbol} is_per_thread)
    string(REGEX REPLACE "_v[0-9]+$" "" name ${plain})
    set(meant ${name})
    if(lines MATCHES "#define ${name} +[A-Z_(]*(${name}_v[0-9]+)")
      set(meant ${CMAKE_MATCH_1})
    endif()
    if(NOT plain STREQUAL meant)
      set(name "")
    endif()
    string(APPEND calls "CALL(${symbol}, \"${name}\", ${is_per_thread})\n")
  endforeach()
  set(generated "${CMAKE_CURRENT_BINARY_DIR}/${target}_generated.cpp")
  file(CONFIGURE OUTPUT "${generated}" @ONLY CONTENT [=[
#define WORDS(T) T a, T b, T c, T d, T e, T f, T g, T h, T i, T j, T k, T l
using Function = int(WORDS(long));
extern "C" Function* qc_sim_find_driver_function(const char* name);
extern "C" int qc_sim_refuse_driver(const char* function);
extern "C" void qc_sim_use_per_thread_stream(int enabled);
[[gnu::no_sanitize("undefined")]] static int call(const char* symbol, const char* name, int is_per_thread, WORDS(long)) {
  Function* function = qc_sim_find_driver_function(name);
  if (function == nullptr) return qc_sim_refuse_driver(symbol);
  qc_sim_use_per_thread_stream(is_per_thread);
  const int result = function(WORDS());
  qc_sim_use_per_thread_stream(0);
  return result;
}
#define CALL(symbol, name, is_per_thread) \
  extern "C" [[gnu::no_sanitize("address")]] int symbol(WORDS(long)) { return call(#symbol, name, is_per_thread, WORDS()); }
@calls@]=])
  simulator_library(${target} libcuda.so.1 "cu*; " "${generated}")
  target_link_libraries(${target} PRIVATE ${simulator})

  list(TRANSFORM functions REPLACE "_v[0-9]+" "")
  list(REMOVE_DUPLICATES functions)
  list(TRANSFORM functions REPLACE ".+" "REFUSE(\\0)")
  list(JOIN functions "\n" refusals)
  set(table "${CMAKE_CURRENT_BINARY_DIR}/${target}_refusals_generated.cpp")
  file(CONFIGURE OUTPUT "${table}" @ONLY CONTENT [=[
#include <cstring>
using Refusal = int();
extern "C" int qc_sim_refuse_driver(const char* function);
#define REFUSE(symbol) if (std::strcmp(name, #symbol) == 0) return [] { return qc_sim_refuse_driver(#symbol); };
extern "C" Refusal* qc_sim_driver_refusal(const char* name) {
@refusals@
  return nullptr;
}
]=])
  set_source_files_properties("${generated}" "${table}" PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O0)
  target_sources(${simulator} PRIVATE "${table}")
endfunction()

# simulator_forwarder(target TO stand-in SONAME ... [MORE name[=other]...])
#
# The stand-in under another soname: each function jumps to the stand-in's of the same name, so that programs built by
# different versions of CUDA share one simulated GPU. MORE adds functions, each perhaps for one of another name.
function(simulator_forwarder target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "TO;SONAME" "MORE")
  get_target_property(functions ${arg_TO} STAND_IN_FUNCTIONS)
  get_target_property(version ${arg_TO} OUTPUT_NAME)
  set(jumps "")
  foreach(entry IN LISTS functions arg_MORE)
    string(REGEX MATCH "^[^=]+" name ${entry})
    string(REGEX MATCH "[^=]+$" other ${entry})
    string(APPEND jumps ".symver to_${other}, ${other}@${version}\n"
                        ".globl ${name}\n.type ${name}, @function\n${name}: jmp to_${other}@PLT\n")
  endforeach()
  set(generated "${CMAKE_CURRENT_BINARY_DIR}/${target}_generated.cpp")
  # file(CONFIGURE) would take what stands between two @ for a variable.
  file(GENERATE OUTPUT "${generated}" CONTENT "asm(R\"(.text\n${jumps})\");\n")
  simulator_library(${target} ${arg_SONAME} "cu*; __cu*; " "${generated}")
  target_link_libraries(${target} PRIVATE ${arg_TO})
endfunction()
