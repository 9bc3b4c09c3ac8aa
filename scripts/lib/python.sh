# shellcheck shell=bash disable=SC2034
# Python for the scripts. They source this after build.sh.

# Debian's, which has the headers and NumPy that apt installs. The one on the PATH may be another.
PYTHON=${TENSORBROKER_PYTHON_EXECUTABLE:-/usr/bin/python3}

EXTRA_REQUIREMENTS=('eclipse-zenoh>=1.10,<2' 'mcap==1.6.*' protobuf zlib-ng) # As in pyproject.toml.
PYTEST_REQUIREMENTS=("${EXTRA_REQUIREMENTS[@]}" aiohttp grpcio mcap-protobuf-support pillow pytest
  safetensors)

# venv NAME REQUIREMENT...: makes $CACHE/NAME, unless it was made with the same arguments.
venv() {
  local folder=${CACHE:?}/$1
  [[ $(cat "$folder/made-with" 2>/dev/null) != "$PYTHON $*" ]] || return 0
  echo "Installing ${*:2} into $folder" >&2
  "$PYTHON" -m venv --clear "$folder"
  "$folder/bin/python" -m pip install --quiet --no-compile "${@:2}" >&2
  echo "$PYTHON $*" >"$folder/made-with"
}

# Installs what the Python tests need, with NumPy 2, and sets PYTEST_PYTHON.
prepare_pytest() {
  venv numpy2 "${PYTEST_REQUIREMENTS[@]}" 'numpy>=2'
  PYTEST_PYTHON=$CACHE/numpy2/bin/python
}

# Makes $CACHE/models, with torch, and downloads GPT-2. It is about 3.5 GB.
prepare_models() {
  # uv fetches torch's many large wheels side by side, and unpacks them far sooner than pip.
  venv models uv
  "$CACHE/models/bin/uv" pip install --quiet --system-certs --python "$CACHE/models" \
    "${PYTEST_REQUIREMENTS[@]}" onnx onnxscript timm torch transformers
  GPT2_WEIGHTS=$("$CACHE/models/bin/python" -c 'import huggingface_hub as hub
print(hub.hf_hub_download("openai-community/gpt2", "model.safetensors"))')
}

# Installs what the extension module is built with, and sets PYTHON_OPTIONS for configure.
prepare_python_build() {
  venv nanobind 'nanobind==3.1.*'
  PYTHON_OPTIONS=(-DTENSORBROKER_PYTHON=ON "-DPython_EXECUTABLE=$PYTHON"
    "-Dnanobind_DIR=$("$CACHE/nanobind/bin/python" -m nanobind --cmake_dir)")
}

# Installs NVIDIA's cuda.h, and sets CUDA_HEADERS to its folder.
prepare_cuda_headers() {
  venv cuda-headers 'nvidia-cuda-runtime-cu12==12.9.*'
  CUDA_HEADERS=$(echo "$CACHE"/cuda-headers/lib/python*/site-packages/nvidia/cuda_runtime/include)
}
