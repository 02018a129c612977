"""Vocabularies, text embeddings and the recurrent layers shared by both papers' models."""
