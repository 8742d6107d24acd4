# Plans a run, spreads its jobs over three stages of runners, and reports on them.
# It publishes nothing: trusted publishing works only from the workflow that calls it.
name: wheelkiln's jobs

on:
  workflow_call:
    inputs:
      # In a called workflow, `uses: ./` means the caller's files, so the action is checked out.
      # GitHub's newer `uses: $/` would do without that, but actionlint refuses it.
      repository:
        description: The repository that holds wheelkiln's action. By default, the caller's
        type: string
        default: ""
      ref:
        description: The commit of that repository
        type: string
        default: ""
      source:
        description: What pip installs wheelkiln from. By default, that repository
        type: string
        default: ""
      lfs:
        description: Whether to fetch the project's files in Git LFS
        type: boolean
        default: false
      inputs:
        description: The calling workflow's own inputs, as JSON
        type: string
        default: ""
    secrets:
      # The environment `build` can replace only a secret that is declared here by its name.
      AWS_ACCESS_KEY_ID:
        description: For a shared cache on S3
      AWS_SECRET_ACCESS_KEY:
        description: For a shared cache on S3
      WHEELKILN_REMOTE_TOKEN:
        description: For a shared cache on an HTTP server
      REGISTRY_TOKEN:
        description: For a container registry
      others:
        description: Lines of NAME=VALUE, each value as JSON
    outputs:
      release:
        description: Whether the release job has work to do
        value: ${{ jobs.report.outputs.release }}
      ticket:
        description: What the release job needs in order to plan the same run
        value: ${{ jobs.plan.outputs.ticket }}

jobs:
  plan:
    runs-on: ubuntu-latest
    permissions:
      contents: read
    outputs:
      stages: ${{ steps.plan.outputs.stages }}
      ticket: ${{ steps.plan.outputs.ticket }}
      minutes: ${{ steps.plan.outputs.minutes }}
    steps:
      - name: Check out the project
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          submodules: recursive
          lfs: ${{ inputs.lfs }}
          persist-credentials: false
      - name: Check out wheelkiln's action
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          repository: ${{ inputs.repository || github.repository }}
          ref: ${{ inputs.ref }}
          path: .wheelkiln/action
          sparse-checkout: ${{ inputs.source && '.github/actions/wheelkiln' || '' }}
          persist-credentials: false
      - name: Plan the run
        id: plan
        uses: ./.wheelkiln/action/.github/actions/wheelkiln # zizmor: ignore[self-repository]
        with:
          step: plan
          source: ${{ inputs.source }}
          inputs: ${{ inputs.inputs }}

  # The stages have the caller's permissions, which may include pushing to its packages.
  first:
    name: ${{ matrix.name }}
    needs: plan
    if: ${{ !cancelled() && needs.plan.outputs.stages && fromJSON(needs.plan.outputs.stages)[0] }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.stages)[0] }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: ${{ fromJSON(needs.plan.outputs.minutes || '360') }}
    environment: ${{ !startsWith(github.event_name, 'pull_request') && 'build' || '' }}
    steps:
      - name: Check out the project
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          submodules: recursive
          lfs: ${{ inputs.lfs }}
          persist-credentials: false
      - name: Check out wheelkiln's action
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          repository: ${{ inputs.repository || github.repository }}
          ref: ${{ inputs.ref }}
          path: .wheelkiln/action
          sparse-checkout: ${{ inputs.source && '.github/actions/wheelkiln' || '' }}
          persist-credentials: false
      - name: Run this runner's jobs
        uses: ./.wheelkiln/action/.github/actions/wheelkiln # zizmor: ignore[self-repository]
        with:
          step: run
          source: ${{ inputs.source }}
          ticket: ${{ needs.plan.outputs.ticket }}
          entry: ${{ toJSON(matrix) }}
          secrets: |
            AWS_ACCESS_KEY_ID=${{ toJSON(secrets.AWS_ACCESS_KEY_ID) }}
            AWS_SECRET_ACCESS_KEY=${{ toJSON(secrets.AWS_SECRET_ACCESS_KEY) }}
            WHEELKILN_REMOTE_TOKEN=${{ toJSON(secrets.WHEELKILN_REMOTE_TOKEN) }}
            REGISTRY=${{ toJSON(vars.REGISTRY) }}
            REGISTRY_USER=${{ toJSON(vars.REGISTRY_USER) }}
            REGISTRY_TOKEN=${{ toJSON(secrets.REGISTRY_TOKEN) }}
            ${{ secrets.others }}

  second:
    name: ${{ matrix.name }}
    needs: [plan, first]
    if: ${{ !cancelled() && needs.plan.outputs.stages && fromJSON(needs.plan.outputs.stages)[1] }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.stages)[1] }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: ${{ fromJSON(needs.plan.outputs.minutes || '360') }}
    environment: ${{ !startsWith(github.event_name, 'pull_request') && 'build' || '' }}
    steps:
      - name: Check out the project
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          submodules: recursive
          lfs: ${{ inputs.lfs }}
          persist-credentials: false
      - name: Check out wheelkiln's action
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          repository: ${{ inputs.repository || github.repository }}
          ref: ${{ inputs.ref }}
          path: .wheelkiln/action
          sparse-checkout: ${{ inputs.source && '.github/actions/wheelkiln' || '' }}
          persist-credentials: false
      - name: Run this runner's jobs
        uses: ./.wheelkiln/action/.github/actions/wheelkiln # zizmor: ignore[self-repository]
        with:
          step: run
          source: ${{ inputs.source }}
          ticket: ${{ needs.plan.outputs.ticket }}
          entry: ${{ toJSON(matrix) }}
          secrets: |
            AWS_ACCESS_KEY_ID=${{ toJSON(secrets.AWS_ACCESS_KEY_ID) }}
            AWS_SECRET_ACCESS_KEY=${{ toJSON(secrets.AWS_SECRET_ACCESS_KEY) }}
            WHEELKILN_REMOTE_TOKEN=${{ toJSON(secrets.WHEELKILN_REMOTE_TOKEN) }}
            REGISTRY=${{ toJSON(vars.REGISTRY) }}
            REGISTRY_USER=${{ toJSON(vars.REGISTRY_USER) }}
            REGISTRY_TOKEN=${{ toJSON(secrets.REGISTRY_TOKEN) }}
            ${{ secrets.others }}

  third:
    name: ${{ matrix.name }}
    needs: [plan, first, second]
    if: ${{ !cancelled() && needs.plan.outputs.stages && fromJSON(needs.plan.outputs.stages)[2] }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.stages)[2] }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: ${{ fromJSON(needs.plan.outputs.minutes || '360') }}
    environment: ${{ !startsWith(github.event_name, 'pull_request') && 'build' || '' }}
    steps:
      - name: Check out the project
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          submodules: recursive
          lfs: ${{ inputs.lfs }}
          persist-credentials: false
      - name: Check out wheelkiln's action
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          repository: ${{ inputs.repository || github.repository }}
          ref: ${{ inputs.ref }}
          path: .wheelkiln/action
          sparse-checkout: ${{ inputs.source && '.github/actions/wheelkiln' || '' }}
          persist-credentials: false
      - name: Run this runner's jobs
        uses: ./.wheelkiln/action/.github/actions/wheelkiln # zizmor: ignore[self-repository]
        with:
          step: run
          source: ${{ inputs.source }}
          ticket: ${{ needs.plan.outputs.ticket }}
          entry: ${{ toJSON(matrix) }}
          secrets: |
            AWS_ACCESS_KEY_ID=${{ toJSON(secrets.AWS_ACCESS_KEY_ID) }}
            AWS_SECRET_ACCESS_KEY=${{ toJSON(secrets.AWS_SECRET_ACCESS_KEY) }}
            WHEELKILN_REMOTE_TOKEN=${{ toJSON(secrets.WHEELKILN_REMOTE_TOKEN) }}
            REGISTRY=${{ toJSON(vars.REGISTRY) }}
            REGISTRY_USER=${{ toJSON(vars.REGISTRY_USER) }}
            REGISTRY_TOKEN=${{ toJSON(secrets.REGISTRY_TOKEN) }}
            ${{ secrets.others }}

  report:
    needs: [plan, first, second, third]
    if: always()
    runs-on: ubuntu-latest
    permissions:
      contents: read
    outputs:
      release: ${{ steps.report.outputs.release }}
    steps:
      - name: Check out the project
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          submodules: recursive
          lfs: ${{ inputs.lfs }}
          persist-credentials: false
      - name: Check out wheelkiln's action
        uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          repository: ${{ inputs.repository || github.repository }}
          ref: ${{ inputs.ref }}
          path: .wheelkiln/action
          sparse-checkout: ${{ inputs.source && '.github/actions/wheelkiln' || '' }}
          persist-credentials: false
      - name: Report, and build the sdists of a release
        id: report
        uses: ./.wheelkiln/action/.github/actions/wheelkiln # zizmor: ignore[self-repository]
        with:
          step: report
          source: ${{ inputs.source }}
          ticket: ${{ needs.plan.outputs.ticket }}
          secrets: ${{ secrets.others }}
