"""Running the frozen networks on images, and storing their outputs."""
