name: wheelkiln
description: Runs one step of wheelkiln's CI in a project that is checked out with its whole history

inputs:
  step:
    description: plan, run, report or release; or all, which does the four on one runner
    required: true
  source:
    description: What pip installs wheelkiln from. By default, the repository that holds this action
    default: ""
  inputs:
    description: For plan, the inputs of a called workflow, as JSON
    default: ""
  ticket:
    description: For run, report and release, the plan's ticket
    default: ""
  entry:
    description: For run, one entry of the plan's stages, as JSON
    default: "{}"
  secrets:
    description: Lines of NAME=VALUE, each value as JSON. Only those that the table names are used
    default: ""

outputs:
  stages:
    description: From plan, three matrices
    value: ${{ steps.wheelkiln.outputs.stages }}
  ticket:
    description: From plan, what makes every runner plan alike
    value: ${{ steps.wheelkiln.outputs.ticket }}
  minutes:
    description: From plan, the time limit for a job that runs an entry
    value: ${{ steps.wheelkiln.outputs.minutes }}
  release:
    description: From report, true if the release job has work to do
    value: ${{ steps.wheelkiln.outputs.release }}

runs:
  using: composite
  steps:
    - name: Free disk space
      if: runner.environment == 'github-hosted' && (inputs.step == 'run' || inputs.step == 'all')
      shell: bash
      run: sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet /usr/share/swift

    # setup-python has builds only for the systems of GitHub's own runners. Every job of a run needs
    # the same version, since a matrix with no Python takes wheelkiln's.
    - name: Look for the runner's own Python
      id: own-python
      shell: bash
      run: |
        if [ "$RUNNER_ENVIRONMENT" != github-hosted ] && python3.12 -I -c 'import ensurepip' 2>/dev/null; then
          echo "path=$(command -v python3.12)" >> "$GITHUB_OUTPUT"
        fi

    - name: Set up Python
      id: python
      if: steps.own-python.outputs.path == ''
      continue-on-error: true
      uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
      with:
        python-version: "3.12"

    # Every package is pinned by its hash, since the release step holds the publishing token.
    - name: Install wheelkiln
      shell: bash
      env:
        PYTHON: ${{ steps.own-python.outputs.path || steps.python.outputs.python-path }}
        SOURCE: ${{ inputs.source }}
      run: |
        if [ -z "$PYTHON" ]; then
          echo "::error::setup-python got no Python for this runner. Put python3.12, with venv, on its PATH."
          exit 1
        fi
        "$PYTHON" -I -m venv --clear "$RUNNER_TEMP/wheelkiln"
        pip=("$RUNNER_TEMP/wheelkiln/bin/python" -I -m pip --disable-pip-version-check)
        "${pip[@]}" install --quiet --no-compile --require-hashes --only-binary :all: \
          --requirement "$GITHUB_ACTION_PATH/requirements.txt"
        "${pip[@]}" install --quiet --no-compile --no-deps --no-build-isolation \
          -- "${SOURCE:-$GITHUB_ACTION_PATH/../../..}"
        if ! "${pip[@]}" check; then
          echo "::error::These pins are another wheelkiln's. Run wheelkiln init --update with this one."
          exit 1
        fi

    - name: Download what this runner needs of others
      if: inputs.step == 'run' && fromJSON(inputs.entry).takes
      uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
      with:
        pattern: ${{ fromJSON(inputs.entry).takes }}
        path: .wheelkiln/incoming
        merge-multiple: true

    - name: Download every runner's results
      if: inputs.step == 'report' || inputs.step == 'release'
      uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
      with:
        pattern: result-*
        path: .wheelkiln/incoming
        merge-multiple: true

    - name: Download the sdists
      if: inputs.step == 'release'
      uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
      with:
        pattern: sdists
        path: .wheelkiln/sdists
        merge-multiple: true

    # A pull request keeps its caches under other names than a release reads.
    - name: Name the caches
      id: caches
      shell: bash
      env:
        ID: ${{ fromJSON(inputs.entry).id }}
      run: |
        case "$GITHUB_EVENT_NAME" in
          pull_request* | merge_group) trust=proposed ;;
          *) trust=trusted ;;
        esac
        {
          echo "own=wheelkiln-$trust-$ID-"
          echo "trusted=wheelkiln-trusted-$ID-"
          if [ "$RUNNER_ENVIRONMENT" = github-hosted ]; then
            # The disk is new. Toolchains record their path, so it is the same for every event.
            echo "folder=~/.cache/wheelkiln"
            # The middle of the id is the same for a wheel's shards and for its build.
            echo "toolchains=wheelkiln-toolchains-$RUNNER_ARCH-$(cut -d- -f2 <<< "$ID")-"
          else
            echo "folder=~/.cache/wheelkiln-$trust"
          fi
        } >> "$GITHUB_OUTPUT"

    - name: Restore the toolchains
      if: inputs.step == 'run' && steps.caches.outputs.toolchains
      uses: actions/cache/restore@cdf6c1fa76f9f475f3d7449005a359c84ca0f306 # v5.0.3
      with:
        path: ${{ steps.caches.outputs.folder }}/toolchains
        key: ${{ steps.caches.outputs.toolchains }}${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ steps.caches.outputs.toolchains }}

    - name: Restore the compile cache
      if: inputs.step == 'run'
      uses: actions/cache/restore@cdf6c1fa76f9f475f3d7449005a359c84ca0f306 # v5.0.3
      with:
        path: .wheelkiln/compile
        key: ${{ steps.caches.outputs.own }}${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: |
          ${{ steps.caches.outputs.own }}
          ${{ steps.caches.outputs.trusted }}

    - name: Run wheelkiln
      id: wheelkiln
      shell: bash
      env:
        STEP: ${{ inputs.step }}
        WHEELKILN_CACHE: ${{ steps.caches.outputs.folder }}
        WHEELKILN_INPUTS: ${{ inputs.inputs }}
        WHEELKILN_TICKET: ${{ inputs.ticket }}
        WHEELKILN_ENTRY: ${{ inputs.entry }}
        WHEELKILN_SECRETS: ${{ inputs.secrets }}
        WHEELKILN_JOB_TOKEN: ${{ !startsWith(github.event_name, 'pull_request') && github.token || '' }}
      run: |
        export VIRTUAL_ENV="$RUNNER_TEMP/wheelkiln" PATH="$RUNNER_TEMP/wheelkiln/bin:$PATH"
        exec python -I -m wheelkiln.cli.action "$STEP"

    - name: Save the compile cache
      if: always() && inputs.step == 'run'
      uses: actions/cache/save@cdf6c1fa76f9f475f3d7449005a359c84ca0f306 # v5.0.3
      with:
        path: .wheelkiln/compile
        key: ${{ steps.caches.outputs.own }}${{ github.run_id }}-${{ github.run_attempt }}

    # Artifacts count against a private repository's quota, so none stays for the default 90 days.
    - name: Upload this runner's results
      if: always() && inputs.step == 'run'
      uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
      with:
        name: ${{ fromJSON(inputs.entry).id }}
        path: .wheelkiln/outgoing
        include-hidden-files: true
        overwrite: true
        retention-days: ${{ startsWith(github.event_name, 'pull_request') && 1 || 7 }}

    - name: Save the toolchains
      if: always() && steps.wheelkiln.outputs.new-toolchains == 'true'
      uses: actions/cache/save@cdf6c1fa76f9f475f3d7449005a359c84ca0f306 # v5.0.3
      with:
        path: ${{ steps.caches.outputs.folder }}/toolchains
        key: ${{ steps.caches.outputs.toolchains }}${{ github.run_id }}-${{ github.run_attempt }}

    - name: Upload the sdists
      if: always() && steps.wheelkiln.outputs.release == 'true'
      uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
      with:
        name: sdists
        path: .wheelkiln/sdists
        include-hidden-files: true
        if-no-files-found: ignore
        overwrite: true
        retention-days: 7

    - name: Upload the wheels, reports and logs
      if: always() && (inputs.step == 'report' || inputs.step == 'all')
      uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
      with:
        name: wheelkiln-${{ github.run_attempt }}
        path: |
          wheelhouse
          .wheelkiln
          !.wheelkiln/action
          !.wheelkiln/incoming
          !.wheelkiln/releases
        include-hidden-files: true
        retention-days: 7

    # A bundle holds the wheels once more. It is for finishing a release that stopped half-way.
    - name: Upload the bundle and log of a failed release
      if: >-
        always() && (inputs.step == 'release' || inputs.step == 'all')
        && steps.wheelkiln.outcome != 'success' && !startsWith(github.event_name, 'pull_request')
      uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
      with:
        name: wheelkiln-release-${{ github.run_attempt }}
        path: |
          .wheelkiln/releases
          .wheelkiln/logs
        include-hidden-files: true
        if-no-files-found: ignore
        retention-days: 30
