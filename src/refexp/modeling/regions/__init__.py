"""Visual representations of candidate boxes, shared by both papers' models."""
