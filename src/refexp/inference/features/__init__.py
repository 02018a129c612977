"""Feature providers: each adds named columns to the inputs of the composer or the calibrator."""
