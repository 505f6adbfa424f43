"""The public functions of `segviz`. The command line is a thin layer over them."""
