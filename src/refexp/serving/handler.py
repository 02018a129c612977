"""The base class of the TorchServe handlers. Each file in model_handlers/ implements `answer`."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from ts.context import Context
from ts.service import Service

import refexp
from refexp.errors import InputError
from refexp.inference.requests import FindRequest, SceneRequest
from refexp.inference.scene import Scene
from refexp.serving import api_key, spool
from refexp.serving.encoder import BatchEncoder
from refexp.serving.job import Document, Job, UnauthorizedError
from refexp.serving.package import Package
from refexp.serving.protocol import MODE_VARIABLE
from refexp.serving.request import ImageRequest, Parts, read_request
from refexp.serving.request_limits import WorkLimits
from refexp.structures.image_features import ImageFeatures


class Handler[R: SceneRequest](ABC):
    request_types: Sequence[type[R]]  # Their fields are the endpoint's HTTP fields.

    @abstractmethod
    def answer(self, scene: Scene, request: R, limits: WorkLimits) -> Document:
        """Return the response document for one image."""

    def initialize(self, context: Context) -> None:
        """TorchServe marks the worker as ready when this returns."""
        _disable_request_decoding()
        try:
            self._key = api_key.get_api_key()
            package = Package.from_archive(Path(context.system_properties["model_dir"]))
            os.environ["REFEXP_MODELS"] = str(package.models)
            settings = package.settings
            torch.set_num_threads(max(1, torch.get_num_threads() // settings.workers))
            self.model = refexp.load(
                package.bundle,
                device=_get_assigned_device(context),
                mode=os.environ.get(MODE_VARIABLE, "accurate"),
            )
            self._warm_up()
        except InputError as error:
            spool.write_startup_error(str(error))
            sys.exit(str(error))
        self._encoder = BatchEncoder(self.model, settings.cache_mb << 20, settings.batch_size)

    def handle(self, batch: Sequence[Parts], context: Context) -> list[bytes]:
        """Return one body for each request. Errors are per image, as raising fails the batch."""
        jobs = [Job(context, row) for row in range(len(batch))]
        inputs = {
            (job, image_index): item
            for job, parts in zip(jobs, batch, strict=True)
            if not job.is_canceled()
            for image_index, item in self._parse_request(job, parts).items()
        }
        encoded = self._encoder.encode(inputs, lambda key: key[0].is_canceled())
        for (job, image_index), features in encoded:
            if not job.is_canceled():
                job.set_result(image_index, self._run_request(inputs[job, image_index], features))
        for name, count in self._encoder.counts.items():
            context.metrics.add_counter(name, count)
        self._encoder.counts.clear()
        return [job.build_response() for job in jobs]

    def _parse_request(self, job: Job, parts: Parts) -> dict[int, ImageRequest[R]]:
        """Return the valid inputs by image index, and record every error on `job`."""
        try:
            # TorchServe's own ports on loopback bypass the gateway's check.
            if not api_key.is_authorized(job.headers, self._key):
                raise UnauthorizedError(api_key.UNAUTHORIZED_MESSAGE)
            parsed = read_request(job.headers.get("content-type", ""), parts, self.request_types)
        except Exception as error:
            job.set_result(0, error)
            return {}
        if not isinstance(parsed, list):
            return {0: parsed}
        job.image_count, inputs = len(parsed), {}
        for image_index, item in enumerate(parsed):
            if isinstance(item, InputError):
                job.set_result(image_index, item)
            else:
                inputs[image_index] = item
        return inputs

    def _run_request(
        self, item: ImageRequest[R], features: ImageFeatures | Exception
    ) -> Document | Exception:
        if isinstance(features, Exception):
            return features
        request = item.request
        # A model with a verifier reads pixels in both modes, and gives other answers without them.
        needs_image = request.masks or self.model.bundle.manifest.verifier is not None
        try:
            with self._encoder.open_scene_cache(item) as cache:
                scene = self.model.build_scene(
                    features,
                    request.boxes,
                    labels=request.labels,
                    scores=request.scores,
                    image=self._encoder.get_image(item) if needs_image else None,
                    cache=cache,
                )
                return self.answer(scene, request, item.limits)
        except Exception as error:
            return error

    def _warm_up(self) -> None:
        """Load and run every network but that of masks, so that no request pays for loading."""
        image = Image.radial_gradient("L").convert("RGB")
        scene = self.model.encode(image, [[0, 0, 100, 100], [100, 100, 200, 200]])
        scene.describe()
        if self.model.candidates != "given":
            scene = self.model.encode(image)
        if FindRequest in self.request_types:
            scene.find("the left zyzzyva")  # An unknown word loads the text encoders.


def _get_assigned_device(context: Context) -> str | None:
    """Return the GPU that TorchServe assigned to this worker, unless `REFEXP_DEVICE=cpu`."""
    gpu = context.system_properties["gpu_id"]
    use_cuda = os.environ.get("REFEXP_DEVICE", "cuda") == "cuda" and torch.cuda.is_available()
    # Of several MIG instances, CUDA may show a process only one.
    return f"cuda:{gpu % torch.cuda.device_count()}" if use_cuda and gpu is not None else None


def _disable_request_decoding() -> None:
    """TorchServe would parse JSON of any size, and silently keep one of two same-named fields."""
    os.environ["TS_DECODE_INPUT_REQUEST"] = "false"
    retrieve = Service.retrieve_data_for_inference

    def retrieve_all_parts(batch: list[dict[str, Any]]) -> tuple[Any, list[Parts], Any]:
        headers, _, ids = retrieve(batch)
        return headers, [[(p["name"], p["value"]) for p in row["parameters"]] for row in batch], ids

    Service.retrieve_data_for_inference = staticmethod(retrieve_all_parts)
