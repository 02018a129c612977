"""The starter, through the `package` stage and the real TorchServe, with no cache of the hub.

To cut off the network as well, as root:
unshare --net sh -c 'ip link set lo up && HF_HUB_OFFLINE=1 pytest tests/serving/test_starter.py'
"""

import refexp
from refexp.checkpoint.bundle import STARTER
from refexp.config.serving import PackageConfig
from refexp.files import write_json
from refexp.project_files import PACKAGE_DIRECTORY
from refexp.stages.package import package
from tests.serving.client import check_package


def test_packaged_starter_matches_python(tmp_path):
    model = refexp.load()
    write_json(tmp_path / "gate" / "metrics.json", {"model": model.id})
    package(
        PackageConfig(),
        bundle=STARTER,
        gate=tmp_path / "gate",
        output_directory=tmp_path / "package",
    )
    photo = (PACKAGE_DIRECTORY / "app/page/examples/coffee.jpg").read_bytes()

    check_package(tmp_path / "package", model, photo, ["the cup", "the spoon by the demitasse"])
