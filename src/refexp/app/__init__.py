"""The playground: a web page and the loopback server that backs it with the Python API."""
