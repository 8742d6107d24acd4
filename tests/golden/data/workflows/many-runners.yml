# What runs is decided by [tool.wheelkiln] in pyproject.toml. Keep secrets in the environments `build` and `release`.
name: wheelkiln
on:
  push: { branches: ["main"], tags: ["v*"] }
  pull_request: { types: [opened, synchronize, reopened, ready_for_review] }
  workflow_dispatch: { inputs: { run: { type: choice, options: [all, nightly, nightly-publish] }, set: { description: INPUT=VALUE words } } }
  schedule: [{"cron": "30 9 * * *"}]
permissions: { contents: read }
concurrency: { group: "wheelkiln-${{ github.event.pull_request.number || github.run_id }}", cancel-in-progress: "${{ github.event_name == 'pull_request' }}" }
env:
  SOURCE: "${{ vars.WHEELKILN_SOURCE }}"
  WHEELKILN_CACHE: ~/.cache/wheelkiln-${{ github.event_name == 'pull_request' && 'proposed' || 'trusted' }}
jobs:
  plan:
    runs-on: ubuntu-latest
    outputs: { stages: "${{ steps.plan.outputs.stages }}", ticket: "${{ steps.plan.outputs.ticket }}", publish: "${{ steps.plan.outputs.publish }}" }
    steps:
      - &checkout { uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd, with: { fetch-depth: 0, submodules: recursive, persist-credentials: false } } # v6.0.2
      - &python { uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405, with: { python-version: "3.12" } } # v6.2.0
      - &install { run: 'pip install "$SOURCE" pypi-attestations' }
      - { id: plan, run: invoke plan --github }
  first:
    needs: plan
    if: fromJSON(needs.plan.outputs.stages)[0]
    strategy: { fail-fast: false, matrix: "${{ fromJSON(needs.plan.outputs.stages)[0] }}" }
    runs-on: ${{ matrix.runner }}
    environment: &environment ${{ github.event_name != 'pull_request' && 'build' || '' }}
    steps: &work
      - { if: runner.environment == 'github-hosted', run: sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet /usr/share/swift }
      - *checkout
      - *python
      - *install
      - { if: matrix.takes, uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131, with: { pattern: "${{ matrix.takes }}", path: .wheelkiln/incoming, merge-multiple: true } } # v7.0.0
      - { uses: actions/cache/restore@cdf6c1fa76f9f475f3d7449005a359c84ca0f306, with: { path: .wheelkiln/compile, key: &key "${{ env.WHEELKILN_CACHE }}-${{ matrix.id }}-${{ github.run_id }}-${{ github.run_attempt }}", restore-keys: "${{ env.WHEELKILN_CACHE }}-${{ matrix.id }}-\n~/.cache/wheelkiln-trusted-${{ matrix.id }}-" } } # v5.0.3
      - if: vars.REGISTRY && github.event_name != 'pull_request'
        env: { DOCKER_CONFIG: &logins "${{ runner.temp }}/docker", HOST: "${{ vars.REGISTRY }}", NAME: "${{ vars.REGISTRY_USER }}", TOKEN: "${{ secrets.REGISTRY_TOKEN }}" }
        run: printenv TOKEN | docker login "$HOST" --username "$NAME" --password-stdin
      - env: { DOCKER_CONFIG: *logins, WHEELKILN_TICKET: &ticket "${{ needs.plan.outputs.ticket }}", JOB: "${{ matrix.job }}", SHARD: "${{ matrix.shard }}", DEADLINE: "${{ matrix.deadline }}" }
        run: nox -s ci -- --job "$JOB" --shard "$SHARD" --deadline "$DEADLINE"
      - { if: always(), uses: actions/cache/save@cdf6c1fa76f9f475f3d7449005a359c84ca0f306, with: { path: .wheelkiln/compile, key: *key } } # v5.0.3
      - { if: always(), uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f, with: { name: "${{ matrix.id }}", path: .wheelkiln/outgoing, include-hidden-files: true, overwrite: true } } # v6.0.0
  second: { needs: [plan, first], if: "${{ !cancelled() && needs.plan.outputs.stages && fromJSON(needs.plan.outputs.stages)[1] }}", strategy: { fail-fast: false, matrix: "${{ fromJSON(needs.plan.outputs.stages)[1] }}" }, runs-on: "${{ matrix.runner }}", environment: *environment, steps: *work }
  third: { needs: [plan, second], if: "${{ !cancelled() && needs.plan.outputs.stages && fromJSON(needs.plan.outputs.stages)[2] }}", strategy: { fail-fast: false, matrix: "${{ fromJSON(needs.plan.outputs.stages)[2] }}" }, runs-on: "${{ matrix.runner }}", environment: *environment, steps: *work }
  report:
    needs: &all [plan, first, second, third]
    if: always() && (github.event_name == 'pull_request' || needs.plan.outputs.publish != 'true')
    runs-on: ubuntu-latest
    steps: &gather
      - *checkout
      - *python
      - *install
      - { uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131, with: { pattern: result-*, path: .wheelkiln/incoming, merge-multiple: true } } # v7.0.0
      - env: { WHEELKILN_TICKET: *ticket, TWINE_PASSWORD: "${{ github.job == 'release' && secrets.PYPI_TOKEN || '' }}", GH_TOKEN: "${{ github.job == 'release' && github.token || '' }}" }
        run: nox -s ci -- --gather
      - { if: always(), uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f, with: { name: "wheelkiln-${{ github.run_attempt }}", path: "wheelhouse\n.wheelkiln\n!.wheelkiln/incoming", include-hidden-files: true } } # v6.0.0
  release:
    needs: *all
    if: ${{ !cancelled() && github.event_name != 'pull_request' && needs.plan.outputs.publish == 'true' }}
    runs-on: ubuntu-latest
    environment: release
    permissions: { contents: write, id-token: write } # for a GitHub Release, and for trusted publishing
    steps: *gather
