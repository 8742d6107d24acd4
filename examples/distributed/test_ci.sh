#!/bin/bash
set -euo pipefail
torchrun --nproc-per-node 2 gradients.py
