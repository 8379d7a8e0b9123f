# simulator_stand_in(target REAL ... SONAME ... PREFIX ... REFUSAL ... SOURCES ... [EXPORTS_SIMULATOR])
#
# A library that can replace the real one in an unchanged program: the same soname and symbol version, and all of its
# functions that start with PREFIX. Those that SOURCES lack report themselves as unsupported and return REFUSAL.
function(simulator_stand_in target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "EXPORTS_SIMULATOR" "REAL;SONAME;PREFIX;REFUSAL" "SOURCES")
  get_target_property(real_file ${arg_REAL} IMPORTED_LOCATION)
  execute_process(COMMAND "${CMAKE_NM}" --dynamic --defined-only "${real_file}" OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL " T _*${arg_PREFIX}[A-Za-z0-9_]*" functions "${symbols}")
  list(TRANSFORM functions REPLACE "^ T " "")
  list(REMOVE_DUPLICATES functions)

  set(refusals "extern \"C\" int qc_sim_refuse(const char* function);\n")
  set(aliases "")
  foreach(name IN LISTS functions)
    # The forms for per-thread default streams behave as the plain ones.
    if(name MATCHES "^(.+)_pt(sz|ds)$" AND CMAKE_MATCH_1 IN_LIST functions)
      string(APPEND aliases "${name} = ${CMAKE_MATCH_1};\n")
    else()
      string(APPEND refusals "extern \"C\" [[gnu::weak]] int ${name}() { qc_sim_refuse(__func__); return ${arg_REFUSAL}; }\n")
    endif()
  endforeach()
  set(exports "")
  if(arg_EXPORTS_SIMULATOR)
    set(exports "qc_sim_*; _ZN*10quantcheck3sim*; _ZT?N10quantcheck3sim*; ")
  endif()
  set(generated "${CMAKE_CURRENT_BINARY_DIR}/${target}")
  file(CONFIGURE OUTPUT "${generated}_refusals.cpp" CONTENT "${refusals}")
  file(CONFIGURE OUTPUT "${generated}.ld"
       CONTENT "${aliases}VERSION { ${arg_SONAME} { global: ${arg_PREFIX}*; __${arg_PREFIX}*; ${exports}local: *; }; }\n")

  add_library(${target} SHARED ${arg_SOURCES} "${generated}_refusals.cpp")
  set_source_files_properties("${generated}_refusals.cpp" PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O0)
  target_link_options(${target} PRIVATE "${generated}.ld" LINKER:--no-undefined)
  target_link_libraries(${target} PUBLIC quantcheck_simulator_headers)
  string(REGEX MATCH "^lib(.+)\\.so\\.([0-9]+)$" matched "${arg_SONAME}")
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${CMAKE_MATCH_1} SOVERSION ${CMAKE_MATCH_2} LINK_DEPENDS "${generated}.ld"
                        LIBRARY_OUTPUT_DIRECTORY "${QUANTCHECK_LIBRARY_DIR}/sim")
  quantcheck_batch_sources(${target})
endfunction()
