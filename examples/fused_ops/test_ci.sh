#!/bin/bash
set -euo pipefail
pip install --quiet pytest
python -m pytest tests
