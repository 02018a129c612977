"""The multiple-instance context model of Nagaraja et al. (ECCV 2016)."""
