"""The shape of `[tool.wheelkiln]`. docs/configuration.md describes each key."""

from typing import Any, Literal

import msgspec

RUNTIMES = ("auto", "container", "host")
RuntimeMode = Literal["auto", "container", "host"]
Risk = Literal[
    "executable-stack",
    "fixed-gpu",
    "missing-extension",
    "missing-licence",
    "missing-secret",
    "native-cpu",
    "newer-system",
    "nothing-compiled",
    "other-cuda",
    "partial-files",
    "several-variants",
    "unbuilt-pages",
    "unpushed-image",
    "unused-key",
]


class Table(msgspec.Struct, rename="kebab", forbid_unknown_fields=True, kw_only=True):
    """A table of the configuration. Its keys are its field names, with hyphens."""


class Wheel(Table):
    source: str = "."
    default: bool = True
    paths: list[str] | None = None
    matrix: dict[str, Any] | None = None
    archs: list[str] | None = None
    image: str | None = None
    env: dict[str, str] = {}
    pass_env: list[str] = []
    requires: list[str] = []
    build_constraints: str = ""
    exclude_newer: str = ""
    needs: list[str] = []
    replace_dependencies: dict[str, str] = {}
    cuda_libraries: list[str] = []
    system_libraries: list[str] = []
    compiler: Literal["auto", "fetched", "installed"] = "auto"
    gcc: int | None = None
    patches: list[str] = []
    config_settings: dict[str, str | list[str]] = {}
    before_build: str = ""
    build_command: str = ""
    launcher: bool = True
    installer_name: str = ""
    nvcc_flags: list[str] = []
    cxx_flags: list[str] = []
    replace_flags: dict[str, str] = {}
    debug_info: bool = False
    light_headers: bool = True
    prebuilt: list[str] = []
    skip_checks: list[str] = []
    test_command: str = ""
    test_requires: list[str] = []
    features: dict[str, list[str]] = {}
    without: list[str] = []
    pin: bool = True
    merge: bool = False
    share_device_code: bool = False
    shards: int = 1
    builder: str = ""
    dockerfile: str = ""
    target: str = ""
    network: str = ""
    build_args: dict[str, str] = {}
    secrets: dict[str, str] = {}


class Gpus(Table):
    min: int = 0
    max: int | None = None


class Ext(Table):
    source: str = "."
    paths: list[str] | None = None
    variable: str = "BUILD_EXT"
    command: str = ""
    cell: dict[str, str] | None = None
    image: str | None = None
    archs: list[str] | None = None
    env: dict[str, str] = {}
    pass_env: list[str] = []
    requires: list[str] = []
    cuda_libraries: list[str] = []
    gcc: int | None = None
    nvcc_flags: list[str] = []
    cxx_flags: list[str] = []
    replace_flags: dict[str, str] = {}
    debug_info: bool = False
    light_headers: bool = True


class Script(Table):
    """How a user's script runs. A field that is None is inherited, or takes its default."""

    gpus: int | Gpus | None = None
    timeout: str | None = None
    retries: int | None = None
    env: dict[str, str] = {}
    pass_env: list[str] = []
    volumes: list[str] = []
    shm_size: str | None = None


class Tests(Script, kw_only=True):
    command: str = "pytest tests"
    requires: list[str] = []
    wheels: list[str] | None = None
    paths: list[str] = msgspec.field(default_factory=lambda: ["tests/**"])
    image: str | None = None


class Examples(Script, kw_only=True):
    root: str = "examples"
    watch: list[str] = []
    cell: dict[str, str] | None = None
    image: str | None = None
    overrides: dict[str, Script] = {}


class ImageTest(Script, kw_only=True):
    command: str = ""


class ImageTable(Table):
    context: str = "."
    dockerfile: str = ""
    target: str = ""
    given: str = ""
    default: bool = True
    paths: list[str] | None = None
    matrix: str | dict[str, Any] = {}
    base: str | list[str] = []
    base_image: str = ""
    builder_image: str = ""
    wheel: str = ""
    repository: str = ""
    tag_prefix: str = ""
    tag: str = "latest"
    extra_tags: list[str] = []
    nightly_tags: list[str] = []
    build_args: dict[str, str] = {}
    labels: dict[str, str] = {}
    secrets: dict[str, str] = {}
    network: str = ""
    platforms: list[str] = []
    cache: Literal["inline", "registry", "none"] = "inline"
    cache_key: str = ""
    cache_from: list[str] = []
    disk: str = ""
    test: ImageTest | None = None


class NightlyTable(Table):
    timezone: str = "UTC"


class Destination(Table):
    """One of `publish.targets`."""

    repository_url: str = ""
    index_url: str = ""
    github_release: str = ""
    github_repository: str = ""
    wheels: list[str] | None = None
    sdist: bool = False
    username: str = ""
    password_env: str = ""
    max_file_size: str = ""


class Publish(Table):
    version_file: str = ""
    wheels: list[str] | None = None
    pypi: bool = True
    repository_url: str = "https://upload.pypi.org/legacy/"
    index_url: str = ""
    variant: dict[str, str] = {}
    sdist: bool = True
    attestations: bool = True
    max_file_size: str = "100MiB"
    max_project_size: str = "10GiB"
    retries: int = 4
    timeout: str = "20m"
    wait: str = "12m"
    nightly_name: str = "{name}"
    catch_up: bool = False
    targets: dict[str, Destination] = {}


class Runners(Table):
    cpu: str | list[str] = "ubuntu-latest"
    gpu: str | list[str] = ""
    arm: str | list[str] = "ubuntu-24.04-arm"


class Registry(Table):
    username: str = ""
    password_env: str = ""


RunKind = Literal["all", "nightly", "nightly-publish", "upgrade", "upgrade-nightly"]


class Ci(Table):
    release_branches: list[str] = []
    runners: Runners = msgspec.field(default_factory=Runners)
    self_hosted_forks: bool = False
    deadline: str = "5h30m"
    schedules: dict[str, RunKind] = {}
    repository: str = ""
    release_on: Literal["tag", "release"] = "tag"
    pull_request_branches: list[str] = []
    push_branches: list[str] = []
    callable: bool = False
    input_descriptions: dict[str, str] = {}
    registries: dict[str, Registry] = {}
    runner_per_platform: bool = False
    pages_branch: str = ""


class SlurmTable(Table):
    partition: str = ""
    gpu_partition: str = ""
    cores: int = 8
    memory: str = "32GiB"
    time: str = "6h"
    options: dict[str, str] = {}


class CacheTable(Table):
    max_size: str = "60GB"
    fingerprints: bool = True
    remote: str = ""
    remote_read_only: bool = False


class Config(Table):
    """`[tool.wheelkiln]` itself."""

    runtime: RuntimeMode = "auto"
    main_branch: str = "main"
    accept: list[Risk] = []
    ignore: list[str] = msgspec.field(default_factory=lambda: ["**/*.md"])
    image: str | None = None
    container_args: list[str] = []
    torch_index: str = ""
    matrix: dict[str, Any] = {}
    wheels: dict[str, Wheel] = {}
    ext: Ext | None = None
    tests: Tests | None = None
    examples: Examples = msgspec.field(default_factory=Examples)
    publish: Publish | None = None
    images: dict[str, ImageTable] = {}
    inputs: dict[str, str] = {}
    nightly: NightlyTable = msgspec.field(default_factory=NightlyTable)
    ci: Ci = msgspec.field(default_factory=Ci)
    slurm: SlurmTable = msgspec.field(default_factory=SlurmTable)
    cache: CacheTable = msgspec.field(default_factory=CacheTable)
    compat: dict[str, dict[str, Any]] = {}
    """Overrides by axis and version. `CompatTable` checks each against its axis's keys."""
