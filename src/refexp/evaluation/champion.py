"""The champion directory, which holds the best bundle so far, and its history directory."""

import shutil
from contextlib import AbstractContextManager
from pathlib import Path

from refexp.checkpoint.bundle import Bundle
from refexp.errors import InputError
from refexp.files import acquire_lock


def open_champion(directory: Path) -> Bundle | None:
    """Return the champion in `directory`, or None. Raise InputError for an invalid bundle."""
    directory = directory.resolve()
    if not directory.exists() and _get_outgoing_path(directory).is_dir():
        # A promotion was killed between its two renames.
        _get_outgoing_path(directory).rename(directory)
    if not directory.exists() or (directory.is_dir() and not any(directory.iterdir())):
        return None
    try:
        return Bundle.open(directory)
    except InputError as error:
        raise InputError(f"gate.champion: {error}. Restore it, or name another directory") from None


def lock_champion(directory: Path) -> AbstractContextManager[None]:
    """Lock `directory`. Hold the lock from reading the champion until promotion."""
    resolved = directory.resolve()
    return acquire_lock(resolved.with_name(f".{resolved.name}.lock"), directory)


def promote_bundle(bundle: Bundle, directory: Path) -> Path | None:
    """Make `bundle` the champion, and return the previous champion's archive path.

    The directory is replaced by renaming, so a reader never sees a mixture of two bundles.
    """
    directory = directory.resolve()
    champion, archive_path = open_champion(directory), None
    if champion and champion.id == bundle.id:
        return None
    incoming, outgoing = (
        directory.with_name(f".{directory.name}.incoming"),
        _get_outgoing_path(directory),
    )
    for stale_path in (incoming, outgoing):
        shutil.rmtree(stale_path, ignore_errors=True)
    if champion:
        archive_path = _get_archive_path(directory, champion)
        champion.copy_to(archive_path)
        # Preserve the files that are not part of the bundle.
        replaced = champion.source_filenames
        shutil.copytree(
            directory,
            incoming,
            symlinks=True,
            ignore=lambda parent, _: replaced if Path(parent) == directory else [],
        )
    bundle.copy_to(incoming)
    if directory.exists():
        directory.rename(outgoing)
    incoming.rename(directory)
    shutil.rmtree(outgoing, ignore_errors=True)
    return archive_path


def withdraw_champion(directory: Path) -> Path | None:
    """Move the champion's directory into the history. Return its new path, or None if absent."""
    directory = directory.resolve()
    if (champion := open_champion(directory)) is None:
        return None
    archive_path = _get_archive_path(directory, champion)
    shutil.copytree(directory, archive_path, dirs_exist_ok=True)
    shutil.rmtree(directory)
    return archive_path


def _get_archive_path(directory: Path, bundle: Bundle) -> Path:
    return directory.with_name(f"{directory.name}-history") / bundle.id


def _get_outgoing_path(directory: Path) -> Path:
    return directory.with_name(f".{directory.name}.outgoing")
