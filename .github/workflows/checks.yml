# wheelkiln's own lint and tests. wheelkiln.yml is generated, and builds this repository's wheels.
name: checks

on:
  push:
    branches:
      - main
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: checks-${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: true

jobs:
  quick:
    name: Lint and offline tests
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - name: Check out the repository
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - name: Set up Python
        uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        with:
          python-version: "3.12"
      - name: Install wheelkiln
        run: pip install --editable '.[dev]'
      - name: Lint, and build the docs
        run: nox -s lint docs
      - name: Run the tests that need no download
        run: pytest -m offline

  full:
    name: All tests
    needs: quick
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - name: Free disk space for torch and the CUDA toolkits
        run: sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet /usr/share/swift
      - name: Check out the repository
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - name: Set up Python
        uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        with:
          python-version: "3.11"
      - name: Install the tools and run every test
        run: .ci/run
