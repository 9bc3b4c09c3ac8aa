# shellcheck shell=bash
# A build folder for tools that only read the code. Scripts source this after python.sh.

# configure_for_analysis DIRECTORY [CMAKE_OPTION...]: with every target, and the generated headers.
# The example that needs ONNX Runtime is among them only if prepare_onnxruntime has run.
configure_for_analysis() {
  install_missing "${BUILD_PACKAGES[@]}" "${TEST_PACKAGES[@]}" "${BENCH_PACKAGES[@]}" \
    "${LINT_PACKAGES[@]}" "${OPENCL_PACKAGES[@]}" "${PYTHON_PACKAGES[@]}"
  local onnxruntime=${CACHE:?}/onnxruntime
  [[ -d $onnxruntime ]] || onnxruntime=
  prepare_pytest
  prepare_python_build
  prepare_cuda_headers
  configure "$@" -DTENSORBROKER_{TESTS,EXAMPLES,BENCH,GSTREAMER,OPENCL,FUZZ}=ON \
    "${PYTHON_OPTIONS[@]}" "-DTENSORBROKER_PYTEST=$PYTEST_PYTHON" \
    "-DTENSORBROKER_CUDA_HEADERS=$CUDA_HEADERS" "-DTENSORBROKER_ONNXRUNTIME=$onnxruntime"
  build "$1" tensorbroker_generate
}
