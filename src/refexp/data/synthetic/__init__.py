"""Phrases of every kind, generated from boxes and class names."""
