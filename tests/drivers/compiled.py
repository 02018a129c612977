"""Reading a compiled Kubeflow pipeline, whose loops and conditions nest one graph in another."""

from dataclasses import dataclass


@dataclass
class Task:
    sources: dict[str, str]  # for each input that a task makes, that task
    settings: str | None  # the pipeline's parameter that it takes its settings from
    waits_for: set[str]
    conditions: list[str]
    cached: bool


def get_tasks(pipeline):
    spec = pipeline.pipeline_spec
    return dict(_iter_tasks(spec, spec.root.dag, outer_sources={}, waits_for=set(), conditions=[]))


def _iter_tasks(spec, dag, outer_sources, waits_for, conditions):
    for name, task in dag.tasks.items():
        sources = {}
        for key, artifact in task.inputs.artifacts.items():
            producer = artifact.task_output_artifact.producer_task
            sources[key] = outer_sources.get(
                artifact.component_input_artifact, _resolve_loop_task(spec, dag, producer)
            )
        for key, parameter in task.inputs.parameters.items():
            producer = parameter.task_output_parameter.producer_task
            if producer := outer_sources.get(parameter.component_input_parameter, producer):
                sources[key] = producer
        task_dependencies = waits_for | {
            _resolve_loop_task(spec, dag, other) for other in task.dependent_tasks
        }
        task_conditions = [*conditions, *filter(None, [task.trigger_policy.condition])]
        component = spec.components[task.component_ref.name]
        if component.HasField("dag"):
            yield from _iter_tasks(spec, component.dag, sources, task_dependencies, task_conditions)
            continue
        settings = task.inputs.parameters.get("settings")
        settings = settings and settings.component_input_parameter.removeprefix("pipelinechannel--")
        cached = task.caching_options.enable_cache
        yield name, Task(sources, settings, task_dependencies, task_conditions, cached)


def _resolve_loop_task(spec, dag, name):
    """The task inside a loop, in place of the loop."""
    if not name.startswith("for-loop"):
        return name
    (inner,) = spec.components[dag.tasks[name].component_ref.name].dag.tasks
    return inner
