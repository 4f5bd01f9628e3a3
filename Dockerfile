# The qfuse program and Python package. The GPU's driver comes from the host:
#
#   docker build --tag qfuse .
#   docker run --gpus all --volume "$PWD:/data" qfuse bench model.onnx

FROM python:3.12-slim-bookworm AS builder
RUN apt-get update && apt-get install --yes --no-install-recommends make
COPY . /source
RUN make --directory /source wheel

FROM python:3.12-slim-bookworm
COPY --from=builder /source/build/dist /wheels
RUN pip install --no-cache-dir "$(echo /wheels/*.whl)[cuda12]"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
WORKDIR /data
ENTRYPOINT ["qfuse"]
