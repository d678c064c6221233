# docker compose up                 the service, with its tensors on disk
# docker compose up onnx-runtime sidecar
#                                   the `onnx` profile: ResNet-18 and a service, on shared memory
name: tensorside

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

# nocopy keeps Docker from giving the volume the owner and mode of the image's own /dev/shm.
x-shared-memory: &shared-memory
  type: volume
  source: shared-memory
  target: /dev/shm
  volume: {nocopy: true}

services:
  # Each port is the same inside and outside, so that the link the service prints is right.
  tensorside:
    <<: *confined
    build: .
    environment:
      TENSORSIDE_PORT: "${TENSORSIDE_PORT:-8000}"
    ports: ["127.0.0.1:${TENSORSIDE_PORT:-8000}:${TENSORSIDE_PORT:-8000}"]
    volumes: ["data:/data"]

  sidecar:
    <<: *confined
    profiles: [onnx]
    build: .
    environment:
      TENSORSIDE_PORT: "8100"
      TENSORSIDE_DATA_DIR: /dev/shm/tensorside
      TENSORSIDE_CAPACITY: 1GiB
    ports: ["127.0.0.1:8100:8100"]
    volumes: [*shared-memory]

  onnx-runtime:
    <<: *confined
    profiles: [onnx]
    build:
      context: .
      dockerfile: examples/onnx_runtime/Dockerfile
    # It runs as the service's user, and so can read the token that the service made.
    command:
      - /models/resnet18.onnx
      - --service=http://sidecar:8100
      - --token-file=/dev/shm/tensorside/token
      - --host=0.0.0.0
      - --port=8200
    depends_on:
      sidecar: {condition: service_healthy}
    ports: ["127.0.0.1:8200:8200"]
    volumes: [*shared-memory]

volumes:
  data:
  # A volume, unlike a container's own /dev/shm, outlives the restart of either side.
  shared-memory:
    driver_opts: {type: tmpfs, device: tmpfs, o: "size=1280m,mode=1777"}
