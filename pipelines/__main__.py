from pipelines.training import build_pipeline
from refexp.kubeflow.commands import main

main(build_pipeline)
