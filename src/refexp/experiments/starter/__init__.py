"""The data that `make starter` trains the packaged model on."""
