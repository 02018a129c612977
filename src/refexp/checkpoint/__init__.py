"""The model bundle on disk, and migrations from its earlier formats."""
