"""Dataset readers, validation, splitting and storage."""
