"""Running the stages as a Kubeflow pipeline: what components/ and pipelines/ call."""
