"""The Kubeflow pipeline. `python -m pipelines --help` lists what can be done with it."""
