"""Inference with a trained bundle."""
