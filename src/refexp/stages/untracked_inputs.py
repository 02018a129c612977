"""Digests of the inputs whose changes DVC cannot detect through a stage's `deps`."""

from pathlib import Path

from refexp.config.base import BaseConfig
from refexp.config.data import PrepareConfig
from refexp.config.vision import Pretrained
from refexp.data.formats.common.walking import is_image_file, walk_files
from refexp.files import hash_file, hash_strings
from refexp.fingerprint import hash_referenced_files


def hash_untracked_inputs(config: BaseConfig | None) -> list[str]:
    """Hash the pretrained weights that `config` names, or for `prepare` its linked files."""
    if isinstance(config, PrepareConfig):
        return [_hash_linked_files(config.data)]
    return [*hash_referenced_files(config), *_hash_unpinned_networks(config)] if config else []


def _hash_linked_files(root: Path) -> str:
    """Hash the files under `root` that are behind a symlinked directory, which DVC skips."""
    resolved_root, entries = root.resolve(), []
    for path in walk_files(root) if root.is_dir() else ():
        if not path.parent.resolve().is_relative_to(resolved_root) and path.is_file():
            # `check_dependencies` makes the images' directory a dep, so DVC hashes their content.
            entries += [path.as_posix(), "" if is_image_file(path) else hash_file(path)]
    return hash_strings(*entries)


def _hash_unpinned_networks(config: BaseConfig) -> list[str]:
    """Return the SHA-256 of the current weights of each hub model that has no `revision`."""
    digests = []
    for key, model in config:
        # The source pins each default, which spares most runs the import of torch.
        if not isinstance(model, Pretrained) or model == type(config).model_fields[key].default:
            continue
        if not (model.revision or Path(model.name).is_dir()):
            from refexp.modeling.pretrained import pin_checksum

            digests.append(str(pin_checksum(model).sha256))
    return digests
