"""`make generate`: generate files from the stage registry and the default config."""

from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Template

from refexp.config import Config
from refexp.project_files import get_project_root
from refexp.scaffold.yaml_text import dump_yaml, parse_yaml
from refexp.stages.registry import STAGES, STAGES_BY_OUTPUT, Stage, get_stages_through

_HEADER = """\
# The stages that `dvc repro` runs. You may add deps, and stages of your own; the rest follows from
# refexp's table of stages. Checkpoints go in artifacts/.work, so they outlive a kill.

"""
_COMMAND = "python -m refexp stage"
_PLOTS = {
    "curves.csv": {"x": "step", "y": "val_loss"},
    "accuracy.csv": {"template": "bar_horizontal", "x": "value", "y": "name"},
    "reliability.csv": {"template": "scatter", "x": "confidence", "y": "accuracy"},
}


def generate_files(root: Path) -> dict[str, str]:
    """Return the expected text of each generated file, by its path relative to `root`."""
    return {
        "components/stages.py": _render_components(),
        "dvc.yaml": _render_dvc_yaml(parse_yaml((root / "dvc.yaml").read_text(encoding="utf-8"))),
        "params.yaml": _render_params_yaml((root / "params.yaml").read_text(encoding="utf-8")),
    }


def _render_components() -> str:
    source = (files(__package__) / "components.py.jinja").read_text(encoding="utf-8")
    return Template(source, trim_blocks=True).render(stages=STAGES, by_output=STAGES_BY_OUTPUT)


def _render_dvc_yaml(existing: dict[str, Any]) -> str:
    stages = get_stages_through("package")
    steps: dict[str, Any] = {
        "code": {
            "desc": "Hash each stage's source, libraries, and inputs that DVC cannot track.",
            "cmd": f"{_COMMAND} code",
            "deps": ["src/refexp"],
            "outs": ["artifacts/code"],
            "always_changed": True,
        },
        **{stage.name: _build_dvc_stage(stage) for stage in stages},
    }
    for name, step in existing["stages"].items():
        if name in steps:
            user_dependencies = [
                path for path in step["deps"] if not path.startswith(("artifacts/", "src/"))
            ]
            steps[name]["deps"] = list(dict.fromkeys([*steps[name]["deps"], *user_dependencies]))
        elif not str(step.get("cmd")).startswith(_COMMAND):
            steps[name] = step
    reports = [(s, name, f"artifacts/{s.output}/{name}") for s in stages for name in s.reports]
    metrics = [path for _, name, path in reports if name == "metrics.json"]
    plots = [
        {path: _PLOTS[name] | {"title": f"{stage.name} {Path(name).stem}"}}
        for stage, name, path in reports
        if name in _PLOTS
    ]
    return _HEADER + dump_yaml({**existing, "stages": steps, "metrics": metrics, "plots": plots})


def _build_dvc_stage(stage: Stage) -> dict[str, Any]:
    upstream_paths = [f"artifacts/{name}" for name in (*stage.inputs, *stage.after)]
    output_path = f"artifacts/{stage.output}"
    return {
        "desc": stage.description,
        "cmd": f"{_COMMAND} {stage.name}",
        "deps": [f"artifacts/code/{stage.name}", *upstream_paths, *(stage.external_inputs or ())],
        **({"params": [stage.name]} if stage.has_config else {}),
        "outs": [output_path if stage.cached else {output_path: {"cache": False}}],
    }


def _render_params_yaml(text: str) -> str:
    """Add the missing defaults, since DVC can only track or override keys that are in the file."""
    params = parse_yaml(text)
    return (
        dump_yaml(params)
        if _add_missing_defaults(params, Config().model_dump(mode="json"))
        else text
    )


def _add_missing_defaults(values: Any, defaults: Any) -> int:
    if not (isinstance(values, dict) and isinstance(defaults, dict)):
        return 0
    missing = {key: value for key, value in defaults.items() if key not in values}
    values.update(missing)
    return len(missing) + sum(_add_missing_defaults(values[key], defaults[key]) for key in defaults)


if __name__ == "__main__":
    for path, content in generate_files(get_project_root()).items():
        (get_project_root() / path).write_text(content, encoding="utf-8")
