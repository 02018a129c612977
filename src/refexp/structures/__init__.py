"""Data structures shared by every layer: boxes, candidates, image features and parse trees."""
