"""Selection, variation and sorting kernels. Kernels do not validate their inputs."""
