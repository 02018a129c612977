"""Labelling a dataset in shards. `job` holds the arguments of `refexp label`, as JSON."""

from kfp.dsl import Artifact, Input, Output

from components import component


@component
def label_part(job: str, shard: int, shards: int, out: Output[Artifact]):
    """Describe the boxes of every `shards`-th image."""
    from refexp.kubeflow.labelling import run_labeling_shard

    run_labeling_shard(job, shard, shards, out.path)


@component
def merge_parts(job: str, parts: Input[list[Artifact]]) -> str:
    """Write the labels on the volume, and return a summary."""
    from refexp.kubeflow.labelling import merge_labeling_shards

    return merge_labeling_shards(job, [part.path for part in parts])
