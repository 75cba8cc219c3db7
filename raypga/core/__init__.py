"""The data structures and the compiled loop that all algorithms share. Kernels do not validate their inputs."""
