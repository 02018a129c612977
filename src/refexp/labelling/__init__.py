"""Bulk phrase generation for the boxes of a dataset."""
