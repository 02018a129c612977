"""The built-in dataset: seeded images of similar shapes, with phrases true by construction."""
