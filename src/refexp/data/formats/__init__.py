"""One module per dataset format: detection, reader and optional writer. See `registry`."""
