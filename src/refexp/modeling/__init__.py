"""Every network, frozen or trained, with one package for each function."""
