"""The reverse proxy between clients and TorchServe.

TorchServe buffers any number of bodies before it can reject one, computes requests whose clients
have disconnected, and has no readiness route, request ids or latency histograms. The gateway
provides these, and gives every error the same JSON shape.
"""
