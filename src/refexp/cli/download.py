"""`download`: copy the pretrained networks to a directory for offline use."""

import os
import shutil
from pathlib import Path
from typing import Annotated

from typer import Argument

from refexp.cli.options import Bundle, Overrides, Params


def download_networks(
    directory: Annotated[Path, Argument(metavar="DIR", help="The directory for REFEXP_MODELS.")],
    bundle: Bundle = None,
    params: Params = None,
    overrides: Overrides = None,
) -> None:
    """Fetch every pretrained network that answers, masks and training need."""
    from refexp.checkpoint import bundle as bundle_module
    from refexp.cli.printing import print_line
    from refexp.config.loading import load_config
    from refexp.files import write_atomically
    from refexp.modeling.detectors import owlvit
    from refexp.modeling.pretrained import TOKENIZER, WEIGHTS
    from refexp.serving.package import NOTICE_PATH

    config = load_config(params, overrides or ())
    model = bundle_module.Bundle.open(bundle or bundle_module.STARTER)
    required_files = [
        *(
            row
            for source in model.manifest.calibration
            for row in model.get_served_files(source).items()
        ),
        (config.features.backbone, WEIGHTS),
        (config.features.detector, WEIGHTS),
        (config.features.open_detector, owlvit.FILES),
        (config.vocabulary.text_tower, (*WEIGHTS, TOKENIZER)),
        (config.parser.encoder, (*WEIGHTS, TOKENIZER)),
    ]
    directory.mkdir(parents=True, exist_ok=True)
    os.environ.pop("REFEXP_MODELS", None)  # it may name the directory being filled
    files = bundle_module.resolve_pretrained_files(
        (network, names) for network, names in required_files if network
    )
    for name, source in (files | {Path(NOTICE_PATH.name): NOTICE_PATH}).items():
        with write_atomically(directory / name) as temporary_path:
            shutil.copyfile(source, temporary_path)
    print_line(f"{directory} holds {', '.join(sorted({name.parent.name for name in files}))}.")
    print_line(f"Set REFEXP_MODELS to {directory.resolve()}")
