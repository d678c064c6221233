# The example server with ResNet-18. Build it from the repository's root:
#   docker build -f examples/onnx_runtime/Dockerfile -t tensorside-onnx-runtime .
ARG BASE=python:3.14-slim

FROM ${BASE} AS model
RUN python3 -m venv /tools \
 && /tools/bin/pip install --no-cache-dir huggingface-hub onnx safetensors \
 && /tools/bin/hf download timm/resnet18.a1_in1k model.safetensors --local-dir /weights
COPY examples/onnx_runtime/resnet18.py /
RUN /tools/bin/python /resnet18.py /weights/model.safetensors /resnet18.onnx

FROM ${BASE}
WORKDIR /example
COPY constraints.txt examples/onnx_runtime/requirements.txt ./
COPY client client
RUN python3 -m venv /opt/server \
 && /opt/server/bin/pip install --no-cache-dir --constraint constraints.txt \
      --requirement requirements.txt ./client
COPY --from=model /resnet18.onnx /models/
COPY examples/onnx_runtime/server.py examples/onnx_runtime/shared_model.py ./
# The service's user. Any other will do, if it is in the service's --share-group.
USER 10001:10001
ENTRYPOINT ["/opt/server/bin/python", "/example/server.py"]
CMD ["/models/resnet18.onnx"]
