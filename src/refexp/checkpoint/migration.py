"""Converting a bundle of an earlier format. No code outside this package reads those formats."""

import hashlib
import json
import threading
from pathlib import Path
from tempfile import TemporaryDirectory

from refexp.checkpoint import format1, format2
from refexp.checkpoint.contents import BundleContents
from refexp.checkpoint.manifest import FORMAT_VERSION, MANIFEST, Manifest
from refexp.files import hash_file, write_json

# For each earlier format, the function that converts it to the next.
MIGRATIONS = {1: format1.migrate_contents, 2: format2.migrate_contents}
# By manifest hash. Each directory is deleted when the process exits.
_migrated_directories: dict[bytes, TemporaryDirectory[str]] = {}
_lock = threading.Lock()


def migrate_bundle(directory: Path, manifest_text: bytes) -> Path:
    """Return a temporary copy, in the current format, of the verified bundle in `directory`.

    Nothing is written to `directory`. A process converts each bundle only once.
    """
    key = hashlib.sha256(manifest_text).digest()
    with _lock:
        migrated = _migrated_directories.get(key)
        # A cleaner of temporary files, or a forked child at its exit, may have deleted the copy.
        if migrated is None or not Path(migrated.name, MANIFEST).is_file():
            migrated = TemporaryDirectory(prefix="refexp-bundle-", ignore_cleanup_errors=True)
            contents = BundleContents.read(directory, json.loads(manifest_text))
            _write_migrated(contents, Path(migrated.name))
            _migrated_directories[key] = migrated
    return Path(migrated.name)


def _write_migrated(contents: BundleContents, output_directory: Path) -> None:
    for version in range(contents.manifest["format_version"], FORMAT_VERSION):
        MIGRATIONS[version](contents)
    filenames = contents.write_files(output_directory)
    checksums = {name: hash_file(output_directory / name) for name in filenames}
    fields = contents.manifest | {"format_version": FORMAT_VERSION, "checksums": checksums}
    # Validation fills in the defaults, so that the bundle's id covers them.
    write_json(output_directory / MANIFEST, Manifest.model_validate(fields).model_dump())
