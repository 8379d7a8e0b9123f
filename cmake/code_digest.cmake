# Writes to OUTPUT a source that exports a digest of the CUDA sources in and below FOLDER. Run with cmake -P.
file(GLOB_RECURSE sources RELATIVE "${FOLDER}" "${FOLDER}/*.cu" "${FOLDER}/*.cuh")
foreach(source IN LISTS sources)
  file(SHA256 "${FOLDER}/${source}" digest)
  string(APPEND listing "${digest} ${source}\n")
endforeach()
string(SHA256 digest "${listing}")
file(WRITE "${OUTPUT}" "extern \"C\" __attribute__((visibility(\"default\"))) const char quantcheck_code_digest[] = \"${digest}\";\n")
