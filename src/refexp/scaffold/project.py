"""`refexp init`: a DVC, Kubeflow and Kubernetes project that runs on the installed package."""

import shutil
import subprocess
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from refexp.errors import InputError
from refexp.files import write_atomically
from refexp.project_files import VERSION_FILE, get_project_root
from refexp.scaffold.yaml_text import dump_yaml, parse_yaml
from refexp.stages.code import get_installed_version

TEMPLATE_PATHS = (
    *("params.yaml", "scenes.yaml", "dvc.yaml", ".dvc/config", ".dvc/.gitignore", ".dvcignore"),
    *("presets", "constraints.txt", ".python-version"),
    *("components", "pipelines", "model_handlers", "k8s", "docker", ".dockerignore"),
)
ORIGINALS_FILE = ".refexp-originals.zip"  # the base version for three-way merges
_GITIGNORE_PATTERNS = (
    *("/artifacts/", "/champion/", "/champion-history/", "/.champion.lock", "/pipeline.yaml"),
    *("/dvc_plots/", "/.venv/", "__pycache__/"),
)
# A directory that already uses git, DVC or pip has these files. The user's versions are kept.
USER_OWNED_FILES = (
    *("README.md", "constraints.txt", ".python-version"),
    *(".dvc/config", ".dvc/.gitignore", ".dvcignore"),
)
_README = """\
# Referring expressions

This project runs on the installed `refexp` package, with its `train`, `serve` and `kubeflow`
extras, on the Python of .python-version. `pip install -c constraints.txt` gives the libraries
that it was tested with.
Activate that environment, set `prepare.data` in params.yaml, and then:

```sh
dvc repro                              # train, evaluate, gate and package
refexp scores                          # the results
refexp serve --model champion          # both endpoints, on this machine
python -m pipelines --help             # compile, run or submit the Kubeflow pipeline
```
"""


def init_project(directory: Path) -> None:
    """Write the project, or nothing at all if that would overwrite a file."""
    require_git()
    files = render_project_files()
    new_files = {
        name: content for name, content in files.items() if not (directory / name).exists()
    }
    conflicts = [
        name
        for name in files.keys() - {*new_files, *USER_OWNED_FILES}
        if (directory / name).is_dir() or (directory / name).read_bytes() != files[name]
    ]
    if conflicts:
        hint = (
            "Pass --upgrade" if (directory / VERSION_FILE).exists() else "Choose another directory"
        )
        raise InputError(f"{directory} already has its own {', '.join(sorted(conflicts))}. {hint}")
    try:
        for name, content in new_files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(content)
        finalize_project(directory, files)
    except OSError as error:
        raise InputError(f"cannot write {error.filename}: {error.strerror}") from None
    _ensure_repository(directory)


def require_git() -> None:
    if not shutil.which("git"):
        raise InputError("git is not installed, and DVC needs it")


def finalize_project(directory: Path, files: dict[str, bytes]) -> None:
    """Add the outputs to .gitignore, and archive `files` as the next upgrade's merge base."""
    _ignore_outputs(directory / ".gitignore")
    with (
        write_atomically(directory / ORIGINALS_FILE) as temporary_path,
        ZipFile(temporary_path, "w") as archive,
    ):
        for name, content in sorted(files.items()):
            archive.writestr(ZipInfo(name), content, ZIP_DEFLATED)  # no timestamp


def render_project_files() -> dict[str, bytes]:
    root = get_project_root()
    paths = [path for name in TEMPLATE_PATHS for path in (root / name, *(root / name).glob("**/*"))]
    files = {
        path.relative_to(root).as_posix(): path.read_bytes()
        for path in paths
        if path.is_file() and path.parent.name != "__pycache__"
    }
    return files | {
        "dvc.yaml": _replace_source_dependencies(files["dvc.yaml"]),
        VERSION_FILE: f"{get_installed_version()}\n".encode(),
        "README.md": _README.encode(),
    }


def _replace_source_dependencies(dvc_yaml: bytes) -> bytes:
    document = parse_yaml(dvc_yaml.decode())
    for stage in document["stages"].values():
        stage["deps"] = [VERSION_FILE if d.startswith("src/") else d for d in stage["deps"]]
    return dump_yaml(document).encode()


def _ignore_outputs(gitignore: Path) -> None:
    existing_lines = gitignore.read_bytes().splitlines() if gitignore.exists() else []
    if missing := [line for line in _GITIGNORE_PATTERNS if line.encode() not in existing_lines]:
        with gitignore.open("a") as file:
            file.write("\n" * bool(existing_lines) + "\n".join(missing) + "\n")


def _ensure_repository(directory: Path) -> None:
    # Exit code 1 means that an enclosing repository tracks the project; DVC refuses an ignored one.
    result = subprocess.run(["git", "check-ignore", "dvc.yaml"], cwd=directory, capture_output=True)
    if result.returncode != 1:
        subprocess.run(["git", "init", "--quiet"], cwd=directory, check=True, capture_output=True)
