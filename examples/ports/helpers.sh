# Sourced by each port's test_ci.sh. It makes a scratch repository of the port, and plans in it.
set -euo pipefail
command -v wheelkiln >/dev/null || pip install --quiet ../../..

scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
cp -r . "$scratch"
cd "$scratch"
unset CI GITLAB_CI CI_PIPELINE_SOURCE GITHUB_EVENT_NAME
export PYTHONDONTWRITEBYTECODE=1
git init --quiet --initial-branch=main

# change PATH...: add a comment to each file, and commit.
change() {
  for path in "$@"; do
    mkdir -p "$(dirname "$path")"
    echo "# edited" >> "$path"
  done
  git add --all
  git -c user.name=ci -c user.email=ci@example.invalid commit --quiet --allow-empty -m change
}

# expect COUNTS [OPTION...]: the plan has this many jobs of each kind. `?` marks conditional ones.
expect() {
  plan="$(invoke plan --json "${@:2}")"
  found="$(python -c '
import collections, json, sys
kinds = [j["kind"] + "?" * ("conditional" in j) for j in json.load(sys.stdin)["jobs"]]
print(*(f"{kind}={count}" for kind, count in sorted(collections.Counter(kinds).items())))
' <<< "$plan")"
  [ "$found" = "$1" ] || { echo "expected '$1', and the plan has '$found'"; exit 1; }
}

# mentions TEXT: the last plan holds it.
mentions() {
  grep --quiet --fixed-strings -- "$1" <<< "$plan" || { echo "the plan lacks $1"; exit 1; }
}
