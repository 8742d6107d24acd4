"""`wheelkiln run`: gives any command a CUDA toolkit and the compile cache."""
