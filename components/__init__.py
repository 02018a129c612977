"""One Kubeflow component a stage.

Kubeflow copies each function's source into its task, so each one imports what it needs.
`settings` is the stage's section of params.yaml, as JSON. `fingerprint` is only for
Kubeflow's cache, which reruns a task when it changes.
"""

from kfp import dsl

# pipelines/cluster.yaml names the image, which already holds refexp and kfp.
component = dsl.component(
    base_image="python:3.14", install_kfp_package=False, artifact_previews=False
)
