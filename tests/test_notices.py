"""The terms that must travel with the starter and the pretrained networks."""

import re

from refexp.config.detectors import SAM
from refexp.modeling.pretrained import _TESTED_REVISIONS
from refexp.project_files import PACKAGE_DIRECTORY
from refexp.serving.package import NOTICE_PATH


def test_notice_lists_license_of_every_downloadable_network():
    for name in (*_TESTED_REVISIONS, SAM.name):
        assert re.search(rf"{re.escape(name)} +(Apache|BSD)", NOTICE_PATH.read_text()), name


def test_every_photograph_that_ships_is_credited():
    photographs = [path.name for path in PACKAGE_DIRECTORY.rglob("*.jpg")]
    assert photographs and all(name in NOTICE_PATH.read_text() for name in photographs)
