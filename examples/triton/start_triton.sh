#!/usr/bin/env bash
# Serve ./models on loopback with the CPU Triton that comes inside nvidia-pytriton.
# Usage: start_triton.sh ENVIRONMENT [PORT], where ENVIRONMENT is a venv that holds that package.
set -euo pipefail

environment=$(realpath "${1:?give the folder of a virtual environment with nvidia-pytriton}")
port=${2:-8000}
ask() { "$environment/bin/python" -c "import sys, sysconfig; print($1)"; }
packages=$(ask 'sysconfig.get_path("purelib")')
triton=$packages/pytriton/tritonserver

# The backend runs models through a stub, which embeds one version of Python.
stub=$triton/python_backend_stubs/$(ask 'sysconfig.get_python_version()')/triton_python_backend_stub
cp --update "$stub" "$triton/backends/python/"
# It takes its packages from the first python3 on PATH. With another environment's NumPy 2,
# Triton would answer 200 and write no output.
PATH=$environment/bin:$PATH
LD_LIBRARY_PATH=$(ask 'sysconfig.get_config_var("LIBDIR")'):$packages/nvidia_pytriton.libs
export LD_LIBRARY_PATH
unset PYTHONHOME PYTHONPATH

exec "$triton/bin/tritonserver" \
  --model-repository "$(dirname "$0")/models" --backend-directory "$triton/backends" \
  --http-address 127.0.0.1 --http-port "$port" --allow-grpc false --allow-metrics false \
  --allow-sagemaker false --allow-vertex-ai false
