"""Images: plans their graph, reuses what is built already, and builds, tests and tags the rest."""
