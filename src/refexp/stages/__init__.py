"""Pipeline stages, each a function from input directories to an output directory."""
