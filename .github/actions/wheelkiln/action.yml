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

    - name: Set up Python
      id: python
      uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
      with:
        python-version: "3.12"

    # Every package is pinned by its hash, since the release step holds the publishing token.
    - name: Install wheelkiln
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        SOURCE: ${{ inputs.source }}
      run: |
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
          echo "folder=~/.cache/wheelkiln-$trust"
          echo "own=wheelkiln-$trust-$ID-"
          echo "trusted=wheelkiln-trusted-$ID-"
        } >> "$GITHUB_OUTPUT"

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

    - name: Upload this runner's results
      if: always() && inputs.step == 'run'
      uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
      with:
        name: ${{ fromJSON(inputs.entry).id }}
        path: .wheelkiln/outgoing
        include-hidden-files: true
        overwrite: true

    - name: Upload the sdists
      if: always() && steps.wheelkiln.outputs.release == 'true'
      uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
      with:
        name: sdists
        path: .wheelkiln/sdists
        include-hidden-files: true
        if-no-files-found: ignore
        overwrite: true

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
        include-hidden-files: true

    - name: Upload the release's bundle and log
      if: always() && inputs.step == 'release'
      uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
      with:
        name: wheelkiln-release-${{ github.run_attempt }}
        path: |
          .wheelkiln/releases
          .wheelkiln/logs
        include-hidden-files: true
