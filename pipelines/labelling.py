"""`python -m pipelines.labelling`: `refexp label`, spread over several machines."""

from kfp import dsl

from components import labelling
from refexp.kubeflow.cluster import ClusterConfig
from refexp.kubeflow.commands import labeling_app, main
from refexp.kubeflow.labelling import LabelingJob


def build_pipeline(default: LabelingJob, cluster: ClusterConfig):
    @dsl.pipeline(name="refexp-label")
    def pipeline(job: str = default.model_dump_json()):
        """Write a phrase for every box of a dataset."""
        # Neither task is cached, as Kubeflow cannot see the files on the volume change.
        with dsl.ParallelFor(list(range(cluster.shards))) as shard:
            shard_task = labelling.label_part(job=job, shard=shard, shards=cluster.shards)
            cluster.configure_gpu_task(shard_task).set_caching_options(False)
        merged = labelling.merge_parts(job=job, parts=dsl.Collected(shard_task.output))
        cluster.configure_cpu_task(merged).set_memory_request(cluster.memory)
        merged.set_caching_options(False)

    return pipeline


if __name__ == "__main__":
    main(build_pipeline, labeling_app)
