"""Frozen layers shared by the pretrained networks, built directly from their weight files."""
