import shutil

import pytest

from refexp.config.detectors import SAM
from refexp.config.serving import PackageConfig
from refexp.errors import GateError
from refexp.files import hash_file, write_json
from refexp.modeling.pretrained import WEIGHTS, locate_model
from refexp.project_files import get_project_root
from refexp.serving.package import Package
from refexp.stages.package import package


@pytest.fixture
def make_package(tiny_run, tiny_model, tmp_path):
    write_json(tmp_path / "gate" / "metrics.json", {"model": tiny_model.id, "passed": True})

    def run(name, **settings):
        paths = {
            "bundle": tiny_run / "bundle",
            "gate": tmp_path / "gate",
            "output_directory": tmp_path / name,
        }
        package(PackageConfig(**settings), **paths)
        return Package.open(tmp_path / name)

    return run


def hash_files(built):
    files = (path for path in built.directory.rglob("*") if path.is_file())
    return {path.relative_to(built.directory).as_posix(): hash_file(path) for path in files}


def test_package_is_reproducible_and_holds_each_network_once(make_package, tiny_backbone, tmp_path):
    (tmp_path / "second" / "models" / "stale").mkdir(parents=True)
    (tmp_path / "second" / "models" / "stale" / "model.safetensors").touch()

    first, second = make_package("first"), make_package("second")

    assert hash_files(first) == hash_files(second) == hash_files(make_package("first"))
    assert {name: sha for name, sha in hash_files(first).items() if name.startswith("models/")} == {
        f"models/tiny-siglip/{name}": hash_file(tiny_backbone / name)
        for name in ("config.json", "model.safetensors", "tokenizer.json")
    } | {
        f"models/sam2.1-hiera-tiny/{name}": hash_file(locate_model(SAM) / name) for name in WEIGHTS
    }
    assert "Apache License" in (first.directory / "NOTICE").read_text()
    files = [path for path in first.directory.rglob("*") if path.is_file()]
    assert not any(path.is_symlink() or path.stat().st_nlink > 1 for path in files)


def test_release_depends_on_settings_and_handlers(make_package, tiny_model, tmp_path):
    handlers = shutil.copytree(get_project_root() / "model_handlers", tmp_path / "handlers")
    packages = [
        make_package("plain"),
        make_package("busy", workers=2),
        make_package("own", handlers=handlers),
    ]
    (handlers / "generation.py").write_text("# changed\n")
    packages.append(make_package("changed", handlers=handlers))

    releases = {built.manifest.release for built in packages}

    assert len(releases) == 4 and all(name.startswith(tiny_model.id) for name in releases)
    assert (tmp_path / "changed/store/generation/generation.py").read_text() == "# changed\n"


def test_package_requires_gated_bundle(make_package, tmp_path):
    write_json(tmp_path / "gate" / "metrics.json", {"model": "another", "passed": True})
    with pytest.raises(GateError, match="passed the gate"):
        make_package("out")
    (tmp_path / "gate" / "metrics.json").unlink()
    with pytest.raises(GateError, match="passed the gate"):
        make_package("out")
    assert not (tmp_path / "out").exists()
