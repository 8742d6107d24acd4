#!/bin/bash
# Expects fused-ops, built with BUILD_EXT=1, and pytest in the active environment.
set -euo pipefail
pytest tests
