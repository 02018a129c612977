"""The training pipeline, for a cluster and for this machine. Its graph is the table of stages."""

from kfp import dsl

from components import data, release, stages
from refexp.config import Config
from refexp.kubeflow.cluster import ClusterConfig
from refexp.kubeflow.settings import add_settings_parameters
from refexp.stages.registry import STAGES_BY_NAME, STAGES_BY_OUTPUT, get_stages_through


def build_pipeline(config: Config, cluster: ClusterConfig):
    """`config` gives the defaults of the run's parameters, one JSON text a stage."""
    on_cpu, on_gpu = cluster.configure_cpu_task, cluster.configure_gpu_task

    def disable_cache(task):
        """For a task with inputs that Kubeflow cannot track: files, the champion, a cluster."""
        return task.set_caching_options(False)

    @dsl.pipeline(name="refexp")
    @add_settings_parameters(config)
    def pipeline(
        repository: str = "", revision: str = "", release_to_cluster: bool = True, **settings
    ):
        """Train, evaluate, gate and deploy a referring expression model."""
        fingerprints = disable_cache(on_cpu(stages.fingerprints(**settings))).outputs
        prepared = data.prepare(
            settings=settings["prepare"], repository=repository, revision=revision
        )
        cluster.attach_credentials(disable_cache(on_cpu(prepared)))
        started = disable_cache(on_cpu(data.start(settings=settings["start"])))
        output_tasks = {  # for each stage, the task that holds its output
            "prepare": on_cpu(data.publish_dataset(snapshot=prepared.output)),
            "start": on_cpu(data.publish_start(snapshot=started.output)),
        }

        def add_stage(stage, **arguments):
            arguments |= {
                name: output_tasks[STAGES_BY_OUTPUT[name].name].outputs["out"]
                for name in stage.inputs
            }
            if stage.has_config:
                arguments["settings"] = settings[stage.name]
            task = getattr(stages, stage.name)(fingerprint=fingerprints[stage.name], **arguments)
            task.after(*(output_tasks[STAGES_BY_OUTPUT[name].name] for name in stage.after))
            output_tasks[stage.name] = on_gpu(task) if stage.gpu else on_cpu(task)
            return disable_cache(task) if stage.has_external_inputs else task

        for stage in get_stages_through("gate"):
            if stage.name == "features":
                with dsl.ParallelFor(list(range(cluster.shards))) as shard:
                    shard_task = add_stage(stage, shard=shard, shards=cluster.shards)
                output_tasks["features"] = on_cpu(
                    data.merge_features(shards=dsl.Collected(shard_task.output))
                )
            elif stage.name not in output_tasks:
                add_stage(stage)

        passed, gate_output = (
            output_tasks["gate"].outputs["Output"],
            output_tasks["gate"].outputs["out"],
        )
        with dsl.If(passed == True, name="gate-passed"):  # noqa: E712 (Kubeflow needs a comparison)
            add_stage(STAGES_BY_NAME["package"])
            with dsl.If(release_to_cluster == True, name="release-wanted"):  # noqa: E712
                cluster.mount_models(add_stage(STAGES_BY_NAME["deploy"]), config.deploy.store)
        with dsl.Else(name="gate-failed"):
            disable_cache(on_cpu(release.reject(gate=gate_output)))

    return pipeline
