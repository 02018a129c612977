"""Networks that propose candidate boxes."""
