# The package finds the library above itself. In a wheel it is the prefix; otherwise it lies in lib/quantcheck/python.
file(GLOB package_files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" quantcheck/*.py quantcheck/py.typed)
foreach(file IN LISTS package_files)
  configure_file(${file} "${QUANTCHECK_LIBRARY_DIR}/python/${file}" COPYONLY)
endforeach()
configure_file(text_helper.py "${QUANTCHECK_LIBRARY_DIR}/text_helper.py" COPYONLY)

install(FILES text_helper.py DESTINATION lib/quantcheck)
if(NOT SKBUILD)
  install(FILES ${package_files} DESTINATION lib/quantcheck/python/quantcheck)
endif()

quantcheck_python_test(Python.Check python/tests/test_check.py)
quantcheck_python_test(Python.References python/tests/test_references.py)
quantcheck_python_test(Python.Quantizers python/tests/test_quantizers.py)
quantcheck_python_test(Python.Example examples/python/test_numpy_gptq.py)
quantcheck_python_test(Python.Torch python/tests/test_torch.py TORCH)
quantcheck_python_test(Python.Triton python/tests/test_triton.py TORCH)
