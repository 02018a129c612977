"""Cache keys that decide whether a stage's output or checkpoint is still valid."""

import shutil
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING

from refexp.config.base import BaseConfig
from refexp.config.vision import Pretrained
from refexp.files import hash_directory, hash_file, hash_files, hash_strings
from refexp.project_files import PACKAGE_DIRECTORY

if TYPE_CHECKING:
    from grimp import ImportGraph

# The libraries whose version can change a stage's output: import name -> distributions.
_OUTPUT_LIBRARIES = {
    "PIL": ("pillow",),
    "anyascii": ("anyascii",),
    "great_expectations": ("great-expectations",),
    "numpy": ("numpy",),
    "openpyxl": ("openpyxl",),
    "pandas": ("pandas",),
    "pillow_heif": ("pillow-heif",),
    "pyarrow": ("pyarrow",),
    "pycocoevalcap": ("pycocoevalcap",),
    "pycocotools": ("pycocotools",),
    "rapidocr": ("rapidocr", "onnxruntime"),
    "regex": ("regex",),
    "scipy": ("scipy",),
    "spellchecker": ("pyspellchecker",),
    "timm": ("timm",),
    "tokenizers": ("tokenizers",),
    "torch": ("torch",),
    "torchvision": ("torchvision",),
    "transformers": ("transformers",),
}


def compute_fingerprint(config: BaseConfig | None, *inputs: Path | str, module: str) -> str:
    """Hash the code of `module`, `config`, and `inputs` (directories, or their digests)."""
    return hash_strings(
        compute_code_digest(module),
        config.model_dump_json() if config else "",
        *hash_referenced_files(config),
        *(hash_directory(item) if isinstance(item, Path) else item for item in inputs),
    )


def hash_referenced_files(config: BaseConfig | None) -> list[str]:
    """Hash the files and local networks that `config` names, which can change in place."""
    values = [value for _, value in config or ()]
    files = [value for value in values if isinstance(value, Path) and value.is_file()]
    networks = [Path(value.name) for value in values if isinstance(value, Pretrained)]
    return [*map(hash_file, files), *map(hash_directory, filter(Path.is_dir, networks))]


@cache
def compute_code_digest(module: str) -> str:
    """Hash the source that `module` imports, and the versions of the libraries that it imports."""
    source_digest = hash_files(PACKAGE_DIRECTORY, list_code_files(module))
    return hash_strings(source_digest, *list_library_versions(module))


def list_code_files(module: str) -> set[Path]:
    """List the source files that `module` imports, and the data files of their subpackages."""
    names = [name.split(".") for name in _find_imports(module)]
    paths = [PACKAGE_DIRECTORY.joinpath(*parts[1:]) for parts in names if parts[0] == "refexp"]
    sources = {p / "__init__.py" if p.is_dir() else p.with_suffix(".py") for p in paths}
    directories = {source.parent for source in sources} - {PACKAGE_DIRECTORY}
    files = {path for directory in directories for path in directory.rglob("*") if path.is_file()}
    return sources | {p for p in files if p.suffix != ".py" and p.parent.name != "__pycache__"}


def list_library_versions(module: str) -> list[str]:
    """List `name==version` for each installed library that can change the output of `module`."""
    versions = []
    for import_name in sorted(_OUTPUT_LIBRARIES.keys() & _find_imports(module)):
        for name in _OUTPUT_LIBRARIES[import_name]:
            with suppress(PackageNotFoundError):
                # Without a build tag such as "+cpu", so that CPU and GPU machines share a cache.
                versions.append(f"{name}=={version(name).partition('+')[0]}")
    return versions


def prepare_resume_directory(work_directory: Path, key: str) -> Path:
    """Create the checkpoint directory for `key`, and delete those of other keys."""
    directory = work_directory / f"resume-{key}"
    for stale_directory in work_directory.glob("resume-*"):
        if stale_directory != directory:
            shutil.rmtree(stale_directory)
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def _find_imports(module: str) -> set[str]:
    """Return `module` and its transitive imports. A module outside refexp may import anything."""
    graph = _build_import_graph()
    if module not in graph.modules:
        return set(graph.modules)
    return {module, *graph.find_upstream_modules(module)}


@cache
def _build_import_graph() -> ImportGraph:
    import grimp

    return grimp.build_graph(
        "refexp", include_external_packages=True, exclude_type_checking_imports=True, cache_dir=None
    )
