"""Frozen image encoders that pool any box into a vector, and SigLIP's text encoder."""
