"""What follows a refusal by the gate."""

from kfp.dsl import Artifact, Input

from components import component


@component
def reject(gate: Input[Artifact]):
    """Fail the run with the gate's reasons, so that a refusal does not look like a success."""
    from refexp.kubeflow.tasks import raise_gate_error

    raise_gate_error(gate)
