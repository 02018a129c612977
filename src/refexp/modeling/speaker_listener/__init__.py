"""The joint speaker, listener and reinforcer of Yu et al. (CVPR 2017)."""
