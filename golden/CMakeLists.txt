quantcheck_library(golden SOURCES golden_set.cpp LINK quantcheck_properties ZLIB::ZLIB)

quantcheck_test(vectors
  SOURCES tests/exl2_vectors.cpp tests/gptq_awq_vectors.cpp tests/vector_file.cpp tests/vectors_test.cpp
  LINK quantcheck_golden quantcheck_checkpoint DEPENDS quantcheck)
