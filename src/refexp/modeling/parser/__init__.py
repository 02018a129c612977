"""The network that predicts a parse tree from a phrase."""
