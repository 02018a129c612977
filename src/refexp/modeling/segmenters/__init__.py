"""Networks that predict the mask of the object in a box."""
