"""Composer training on human phrases, captions and generated queries."""
