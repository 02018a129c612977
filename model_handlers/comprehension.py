"""POST /predictions/comprehension: the boxes that each phrase or class name refers to."""

from functools import partial

from refexp.inference.requests import DetectRequest, FindRequest
from refexp.inference.responses import run_detect_request, run_find_request
from refexp.inference.scene import Scene
from refexp.serving.handler import Document, Handler
from refexp.serving.request_limits import WorkLimits


class ComprehensionHandler(Handler[FindRequest | DetectRequest]):
    request_types = (FindRequest, DetectRequest)

    def answer(
        self, scene: Scene, request: FindRequest | DetectRequest, limits: WorkLimits
    ) -> Document:
        check_masks = partial(limits.check_masks, scene)
        if isinstance(request, DetectRequest):
            return run_detect_request(self.model.id, scene, request, check_masks).to_document()
        return run_find_request(self.model.id, scene, request, check_masks).to_document()
