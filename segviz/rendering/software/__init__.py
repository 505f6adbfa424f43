"""The Renderer that runs on the CPU, using the kernels in `segviz.spatial.raster`."""
