# What runs is decided by [tool.wheelkiln] in pyproject.toml. Keep secrets in the environment `release`.
on:
  push: { branches: ["main"], tags: ["v*"] }
  pull_request: { types: [opened, synchronize, reopened, ready_for_review] }
  workflow_dispatch:
  schedule: [{"cron": "30 9 * * *"}]
permissions: { contents: read }
concurrency: { group: "wheelkiln-${{ github.event.pull_request.number || github.run_id }}", cancel-in-progress: "${{ github.event_name == 'pull_request' }}" }
jobs:
  ci:
    runs-on: ubuntu-latest
    environment: ${{ github.event_name != 'pull_request' && 'release' || '' }}
    steps:
      - { uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd, with: { fetch-depth: 0, submodules: recursive, lfs: true, persist-credentials: false } } # v6.0.2
      - { uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405, with: { python-version: "3.12" } } # v6.2.0
      - { env: { SOURCE: "${{ vars.WHEELKILN_SOURCE }}" }, run: 'pip install "$SOURCE"' }
      - { env: { TWINE_PASSWORD: "${{ github.event_name != 'pull_request' && secrets.PYPI_TOKEN || '' }}" }, run: nox -s ci }
      - { if: always(), uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f, with: { name: "wheelkiln-${{ github.run_attempt }}", path: "wheelhouse\n.wheelkiln", include-hidden-files: true } } # v6.0.0
