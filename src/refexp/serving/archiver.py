"""Writing a package. The same bundle and settings always give the same bytes."""

import hashlib
import shutil
from pathlib import Path

from refexp.checkpoint.bundle import Bundle, resolve_pretrained_files
from refexp.config.serving import PackageConfig
from refexp.errors import InputError
from refexp.files import write_json
from refexp.project_files import get_project_root
from refexp.serving import ENDPOINTS
from refexp.serving.package import (
    BUNDLE_DIRECTORY,
    MANIFEST_FILENAME,
    MODELS_DIRECTORY,
    NOTICE_PATH,
    PACKAGE_FORMAT,
    STORE_DIRECTORY,
    CopyFunction,
    PackageManifest,
)

_ARCHIVE_CONFIG_FILENAME = "model-config.yaml"
_STARTUP_TIMEOUT_SECONDS = 600  # A worker may load gigabytes from a network volume.


def write_package(
    bundle: Bundle, settings: PackageConfig, output_directory: Path, copy_function: CopyFunction
) -> None:
    """Write the package. `copy_function` copies or links each pretrained file into it."""
    pretrained = resolve_pretrained_files(bundle.get_served_files().items())
    # The manifest is written last, so an incomplete package cannot be opened.
    (output_directory / MANIFEST_FILENAME).unlink(missing_ok=True)
    for subdirectory in (BUNDLE_DIRECTORY, MODELS_DIRECTORY, STORE_DIRECTORY):
        shutil.rmtree(output_directory / subdirectory, ignore_errors=True)
    bundle.copy_to(output_directory / BUNDLE_DIRECTORY)
    shutil.copyfile(NOTICE_PATH, output_directory / NOTICE_PATH.name)
    for name, source in pretrained.items():
        (output_directory / MODELS_DIRECTORY / name).parent.mkdir(parents=True, exist_ok=True)
        copy_function(source, output_directory / MODELS_DIRECTORY / name)
    digest = hashlib.sha256(settings.model_dump_json().encode())
    handler_directory = settings.handlers or get_project_root() / "model_handlers"
    for endpoint in ENDPOINTS:
        handler_path = handler_directory / f"{endpoint}.py"
        if not handler_path.is_file():
            raise InputError(f"the handler {handler_path} does not exist")
        _write_archive(
            handler_path, bundle.id, settings, output_directory / STORE_DIRECTORY / endpoint
        )
        digest.update(handler_path.read_bytes())
    release = f"{bundle.id}-{digest.hexdigest()[:6]}"
    manifest = PackageManifest(
        format=PACKAGE_FORMAT, bundle=bundle.id, release=release, settings=settings
    )
    write_json(output_directory / MANIFEST_FILENAME, manifest.model_dump(mode="json"))


def _write_archive(
    handler_path: Path, version: str, settings: PackageConfig, directory: Path
) -> None:
    """Write the layout of `torch-model-archiver --archive-format no-archive`, with no timestamp."""
    model = {
        "modelName": directory.name,
        "modelVersion": version,
        "handler": handler_path.name,
        "configFile": _ARCHIVE_CONFIG_FILENAME,
    }
    write_json(directory / "MAR-INF" / "MANIFEST.json", {"runtime": "python", "model": model})
    shutil.copyfile(handler_path, directory / handler_path.name)
    write_json(  # JSON is YAML
        directory / _ARCHIVE_CONFIG_FILENAME,
        {
            "minWorkers": settings.workers,
            "maxWorkers": settings.workers,
            "batchSize": settings.batch_size,
            "maxBatchDelay": settings.batch_delay_ms,
            "jobQueueSize": settings.queue_size,
            "responseTimeout": settings.timeout_seconds,
            "startupTimeout": _STARTUP_TIMEOUT_SECONDS,
        },
    )
