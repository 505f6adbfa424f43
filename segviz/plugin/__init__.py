"""The plugin API and the registry. Plugin authors import the public names from `segviz`."""
