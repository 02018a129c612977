# Both endpoints on TorchServe. The model is mounted, so a new one needs no new image.
#   docker build -f docker/serve.Dockerfile -t refexp-serve:0.1.0 .
ARG BASE=debian:bookworm-slim
FROM ${BASE}

# The checkout's tested versions. The wildcard lets a project from `refexp init` go without.
COPY docker/install.sh constraints*.txt /opt/setup/
ENV PIP_CONSTRAINT=/opt/setup/constraints.txt

# PyPI's torch brings its own CUDA libraries, so one image runs with or without a GPU.
ARG TORCH="torch torchvision"
RUN sh /opt/setup/install.sh ${TORCH}
ENV PATH=/opt/venv/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute,utility

# The checkout, a wheel (file:///context/dist/NAME.whl) or a git+ URL.
ARG SOURCE=file:///context
RUN --mount=type=bind,target=/context pip install --no-cache-dir "refexp[serve] @ ${SOURCE}"

USER 10001:10001
# In a pod, nothing but /tmp can be written.
ENV HOME=/tmp
EXPOSE 8080
ENTRYPOINT ["refexp", "serve"]
CMD ["--model=/model", "--host=0.0.0.0"]
