"""Where a cell is built: the host or a container, its toolchain and its environments."""
