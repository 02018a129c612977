# Every stage of the pipeline, for Kubeflow's tasks.
#   docker build -f docker/train.Dockerfile -t refexp-train:0.1.0 .
ARG BASE=python:3.14-slim
FROM ${BASE}

# The tested versions of every library.
COPY docker/install.sh constraints.txt /opt/setup/
ENV PIP_CONSTRAINT=/opt/setup/constraints.txt

# PyPI's torch brings its own CUDA libraries, so one image runs with or without a GPU.
ARG TORCH="torch torchvision"
RUN sh /opt/setup/install.sh ${TORCH}
ENV PATH=/opt/venv/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the driver here, and does not tell the loader.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
# Or torch compiles some CUDA kernels on first use, and there is no compiler here.
ENV TORCH_DISABLE_NATIVE_JIT=1

# The checkout, a wheel (file:///context/dist/NAME.whl) or a git+ URL.
ARG SOURCE=file:///context
RUN --mount=type=bind,target=/context \
    pip install --no-cache-dir "refexp[train,kubeflow] @ ${SOURCE}" "dvc[s3]"

COPY docker/NOTICE /usr/share/doc/refexp/NOTICE

USER 10001:10001
WORKDIR /home/refexp
ENV DVC_NO_ANALYTICS=1
CMD ["refexp", "--help"]
