quantcheck_library(golden SOURCES declaration.cpp golden_set.cpp returned_outputs.cpp set_folder.cpp LINK quantcheck_properties )

if(QUANTCHECK_CUDA)
  quantcheck_test(vectors
    SOURCES tests/exl2_vectors.cpp tests/exl3_vectors.cpp tests/gptq_awq_vectors.cpp tests/product_vectors.cpp tests/vector_file.cpp tests/vectors_test.cpp
            tests/cast_vectors.cpp tests/gguf_file_vectors.cpp tests/checkpoint_vectors.cpp
    LINK quantcheck_golden DEPENDS quantcheck)
endif()
