"""The `package` stage: a gated bundle, with all that TorchServe needs to start it offline."""

import json
from pathlib import Path

from refexp.checkpoint.bundle import Bundle
from refexp.config.serving import PackageConfig
from refexp.errors import GateError
from refexp.serving.archiver import write_package


def package(config: PackageConfig, *, bundle: Path, gate: Path, output_directory: Path) -> None:
    model, gate_metrics_path = Bundle.open(bundle), gate / "metrics.json"
    if (
        not gate_metrics_path.is_file()
        or json.loads(gate_metrics_path.read_bytes()).get("model") != model.id
    ):
        raise GateError(
            f"{gate_metrics_path} does not say that the bundle {model.id} passed the gate"
        )
    # Never a hard link, through which an edit would reach the original. `Path.copy` uses
    # copy-on-write where the file system has it.
    write_package(model, config, output_directory, Path.copy)
