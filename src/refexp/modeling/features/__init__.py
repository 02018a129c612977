"""Per-candidate input features of the composer."""
