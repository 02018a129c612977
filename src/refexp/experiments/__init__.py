"""`refexp reproduce`: both papers' experiments, and our default beside them."""
