"""Serving a model: TorchServe's handlers, the package that they load, and its rollout."""

ENDPOINTS = ("comprehension", "generation")
