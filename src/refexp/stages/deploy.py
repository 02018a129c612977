"""The `deploy` stage: roll both endpoints of a cluster to a package."""

import json
import shutil
import uuid
from pathlib import Path

from refexp.checkpoint.bundle import Bundle
from refexp.config.serving import DeployConfig
from refexp.errors import InputError
from refexp.evaluation.champion import lock_champion, promote_bundle, withdraw_champion
from refexp.files import write_json
from refexp.progress import console
from refexp.serving.package import Package
from refexp.serving.rollout import RolloutClient


def deploy(config: DeployConfig, *, package: Path, gate: Path, output_directory: Path) -> None:
    """Roll out `package`, and leave the champion equal to the model that the cluster serves.

    The gate has already promoted the new model. That promotion is undone before the rollout and
    repeated after it, so that a failure or a kill in between cannot leave the champion ahead.
    """
    source, store = Package.open(package), Path(config.store)
    release = source.manifest.release
    champion, replaced = _read_promotion(gate)
    with lock_champion(champion):
        try:
            if not store.is_dir():
                raise InputError(
                    f"{store} is not a directory; mount the refexp-models volume at deploy.store"
                )
            client = RolloutClient(config.namespace)
            served_releases = client.get_releases().values()
        except InputError:
            if replaced and not (store / release).exists():  # An unpublished release is not served.
                _set_champion(replaced, champion)
            raise
        served_paths = [store / name for name in served_releases if name]
        fallback = next((Package.open(p).bundle for p in served_paths if p.is_dir()), replaced)
        if fallback:
            _set_champion(fallback, champion)
        try:
            _publish_package(source, store)
            console.print(f"Rolling the endpoints in {config.namespace} to {release}")
            previous = client.roll_out(release, config.timeout_seconds)
        except BaseException:
            if not fallback and (archive := withdraw_champion(champion)):
                console.print(f"No model is being served, so {champion} has moved to {archive}")
            raise
        _set_champion(source.bundle, champion)
    write_json(
        output_directory / "deployment.json",
        {"model": source.manifest.bundle, "release": release, "previous": previous},
    )


def _read_promotion(gate: Path) -> tuple[Path, Path | None]:
    """Return the champion directory, and the archive of the champion that the gate replaced."""
    path = gate / "promotion.json"
    if not path.is_file():
        raise InputError(f"{path} does not exist; run the gate stage first")
    promotion = json.loads(path.read_bytes())
    champion, replaced = Path(promotion["champion"]), promotion["replaced"]
    return champion, Path(replaced) if replaced and Path(replaced).is_dir() else None


def _set_champion(bundle_directory: Path, champion: Path) -> None:
    bundle = Bundle.open(bundle_directory)
    promote_bundle(bundle, champion)
    console.print(f"{champion} is model {bundle.id}")


def _publish_package(package: Package, store: Path) -> None:
    """Copy the package to the pods' volume. A release is published atomically."""
    release_directory = store / package.manifest.release
    if release_directory.exists():
        return
    partial_directory = store / f".partial-{uuid.uuid4().hex}"
    try:
        package.copy_tree(partial_directory, shutil.copyfile)
        partial_directory.rename(release_directory)
    finally:
        shutil.rmtree(partial_directory, ignore_errors=True)
