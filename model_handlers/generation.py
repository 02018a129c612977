"""POST /predictions/generation: a phrase that singles out each box, reranked by the listener."""

from functools import partial

from refexp.inference.requests import DescribeRequest
from refexp.inference.responses import run_describe_request
from refexp.inference.scene import Scene
from refexp.serving.handler import Document, Handler
from refexp.serving.request_limits import WorkLimits


class GenerationHandler(Handler[DescribeRequest]):
    request_types = (DescribeRequest,)

    def answer(self, scene: Scene, request: DescribeRequest, limits: WorkLimits) -> Document:
        check_targets = partial(limits.check_targets, scene, masks=request.masks)
        return run_describe_request(self.model.id, scene, request, check_targets).to_document()
