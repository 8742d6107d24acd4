# From `wheelkiln init`. `wheelkiln init --update` renews it, unless it was edited (7c366a94).
name: wheelkiln

on:
  push:
    branches: [main]
    tags: [v*]
  pull_request:
    types: [opened, synchronize, reopened, ready_for_review]
  schedule:
    - cron: 30 9 * * *
  workflow_dispatch:
    inputs:
      run:
        description: What to run
        type: choice
        options: [all, nightly, nightly-publish, upgrade, upgrade-nightly]
      jax-base-image:
        description: The image to build on
      repo-t5x:
        description: T5X's git URL
      ref-t5x:
        description: Its branch, tag or commit
      repo-te:
        description: Transformer Engine's git URL
      ref-te:
        description: Its branch, tag or commit

permissions:
  contents: read

concurrency:
  group: wheelkiln-${{ github.workflow }}-${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: true

jobs:
  build:
    permissions:
      contents: read
      packages: write
    uses: ./.github/workflows/wheelkiln-jobs.yml # zizmor: ignore[self-repository]
    with:
      repository: OWNER/wheelkiln
      ref: '0000000000000000000000000000000000000000'
    secrets:
      REGISTRY_TOKEN: ${{ secrets.REGISTRY_TOKEN }}

  release:
    needs: build
    if: ${{ !cancelled() && github.event_name != 'pull_request' && needs.build.outputs.release == 'true' }}
    runs-on: ubuntu-latest
    environment: release
    permissions:
      contents: write
      id-token: write
      pages: write
    steps:
      - name: Check out
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - name: Publish
        uses: OWNER/wheelkiln/.github/actions/wheelkiln@0000000000000000000000000000000000000000
        with:
          step: release
          ticket: ${{ needs.build.outputs.ticket }}
        env:
          TWINE_PASSWORD: ${{ secrets.PYPI_TOKEN }}
