"""One resumable training loop, and one objective for each network."""
