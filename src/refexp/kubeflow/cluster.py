"""Where and how the pipeline's tasks run: the settings of pipelines/cluster.yaml."""

from typing import Literal

from kfp import dsl, kubernetes
from pydantic import Field, NonNegativeInt, PositiveInt

from refexp.config.base import BaseConfig
from refexp.kubeflow.tasks import VOLUME_VARIABLE


class Toleration(BaseConfig):
    key: str
    operator: Literal["Equal", "Exists"] = "Exists"
    value: str | None = None
    effect: Literal["NoExecute", "NoSchedule", "PreferNoSchedule"] = "NoSchedule"


class GpuConfig(BaseConfig):
    count: NonNegativeInt = 1
    type: str = "nvidia.com/gpu"
    node_selector: dict[str, str] = Field(default_factory=dict)
    tolerations: tuple[Toleration, ...] = (Toleration(key="nvidia.com/gpu"),)


class ClusterConfig(BaseConfig):
    image: str = "refexp-train:0.1.0"
    namespace: str = "refexp"
    service_account: str | None = None
    volume_claim: str | None = "refexp-training"  # None: use the current directory
    models_claim: str = "refexp-models"
    secret: str = "refexp-dvc"
    secret_keys: tuple[str, ...] = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    shards: PositiveInt = 4
    retries: NonNegativeInt = 2
    retry_policy: Literal["Always"] | None = (
        "Always"  # None: the cluster's, for backends before 2.18
    )
    cpu: str = "2"
    memory: str = "8Gi"
    gpu: GpuConfig = GpuConfig()

    def configure_cpu_task(self, task: dsl.PipelineTask) -> dsl.PipelineTask:
        """Run a task in the project's image, with the volume mounted."""
        task.set_container_image(self.image)
        kubernetes.set_security_context(task, run_as_non_root=True)
        if self.volume_claim:
            kubernetes.mount_pvc(task, pvc_name=self.volume_claim, mount_path=_MOUNT_PATH)
            task.set_env_variable(VOLUME_VARIABLE, _MOUNT_PATH)
            task.set_env_variable("HF_HOME", f"{_MOUNT_PATH}/huggingface")
        return task

    def configure_gpu_task(self, task: dsl.PipelineTask) -> dsl.PipelineTask:
        """Configure a task that runs a network: add resource requests, the GPU and retries."""
        self.configure_cpu_task(task).set_cpu_request(self.cpu).set_memory_request(self.memory)
        # Argo counts the maximum from the first attempt's start, and kills a retry that outlasts
        # it. Kubeflow's own policy, OnError, retries an evicted pod but no crash.
        task.set_retry(
            self.retries, "30s", backoff_max_duration=_MAX_TASK_DURATION, policy=self.retry_policy
        )
        if self.gpu.count:
            task.set_accelerator_type(self.gpu.type).set_accelerator_limit(self.gpu.count)
            # A missing driver should be an error, not a day on the CPU.
            task.set_env_variable("REFEXP_DEVICE", "cuda")
            for key, value in self.gpu.node_selector.items():
                kubernetes.add_node_selector(task, label_key=key, label_value=value)
            for toleration in self.gpu.tolerations:
                kubernetes.add_toleration(task, **toleration.model_dump())
        return task

    def attach_credentials(self, task: dsl.PipelineTask) -> None:
        names = {key: key for key in self.secret_keys}
        kubernetes.use_secret_as_env(task, self.secret, names, optional=True)

    def mount_models(self, task: dsl.PipelineTask, store: str) -> None:
        kubernetes.mount_pvc(task, pvc_name=self.models_claim, mount_path=store)


_MOUNT_PATH = "/mnt/refexp"
_MAX_TASK_DURATION = "720h"
