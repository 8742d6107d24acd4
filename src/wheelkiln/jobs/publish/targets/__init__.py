"""The kinds of target that a release can be uploaded to."""

GITHUB_RELEASE = "github-release"

# Each `PublishTarget`, by the scheme of the target's `repository-url`. A GitHub Release has no URL.
# The classes are given by name, since planning must not import requests or twine.
TARGETS = {
    "https": f"{__name__}.package_index:PackageIndex",
    "http": f"{__name__}.package_index:PackageIndex",
    GITHUB_RELEASE: f"{__name__}.github_release:GitHubRelease",
}
