"""Great Expectations suites over a dataset's images, boxes, phrases and splits."""
