"""Fitting the weights and thresholds that turn the trained networks' scores into answers."""
