"""A pure-Python package that builds in about a second, and the CI runs that release it."""

import json

from support import Project, checked_output, commit_all, git

# A backend in the tree needs no download. Its files are the same bytes for the same sources.
BACKEND = r"""
import base64, gzip, hashlib, io, pathlib, tarfile, zipfile

VERSION = pathlib.Path("VERSION").read_text().strip()
METADATA = f"Metadata-Version: 2.1\nName: tiny\nVersion: {VERSION}\n".encode()
WHEEL = b"Wheel-Version: 1.0\nGenerator: test\nRoot-Is-Purelib: true\nTag: py3-none-any\n"

def read(*names):
    return {name: pathlib.Path(name).read_bytes() for name in names}

def record(name, data):
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
    return f"{name},sha256={digest},{len(data)}\n"

def build_wheel(folder, config_settings=None, metadata_directory=None):
    info, name = f"tiny-{VERSION}.dist-info", f"tiny-{VERSION}-py3-none-any.whl"
    files = read("tiny/__init__.py") | {f"{info}/METADATA": METADATA, f"{info}/WHEEL": WHEEL}
    files[f"{info}/RECORD"] = "".join(record(*f) for f in files.items()) + f"{info}/RECORD,,\n"
    with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
        for path, data in files.items():
            wheel.writestr(zipfile.ZipInfo(path), data)
    return name

def build_sdist(folder, config_settings=None):
    name = f"tiny-{VERSION}.tar.gz"
    files = read("tiny/__init__.py", "VERSION", "backend.py", "pyproject.toml")
    with gzip.GzipFile(f"{folder}/{name}", "w", mtime=0) as packed:
        with tarfile.open(fileobj=packed, mode="w") as tar:
            for path, data in (files | {"PKG-INFO": METADATA}).items():
                member = tarfile.TarInfo(f"tiny-{VERSION}/{path}")
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
    return name
"""
BUILD_SYSTEM = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


class PublishingProject(Project):
    def publish(self, *arguments, status=0):
        done = self.invoke("publish", *arguments)
        assert done.returncode == status, done.output
        return done.output


class PureRelease(PublishingProject):
    def __init__(self, root, url):
        super().__init__(root)
        self._url = url
        self.write({"backend.py": BACKEND, "tiny/__init__.py": "", "VERSION": "1.0"})
        self.write({".gitignore": "wheelhouse\n__pycache__\n"}).set_tables()
        self.pushed = commit_all(root)

    def set_tables(self, publish="", wheel=""):
        """Write pyproject.toml, with more keys for the publish table and the wheel's."""
        table = f'version-file = "VERSION"\nrepository-url = "{self._url}"\n{publish}'
        return self.configure(f"{wheel}\n{BUILD_SYSTEM}[tool.wheelkiln.publish]\n{table}\n")

    def commit(self, version=None):
        return commit_all(self.write({"VERSION": version} if version else {}).root)

    def start_ci(self, *arguments, env=()):
        """Start `nox -s ci` as GitHub does for a push of the commits since `self.pushed`."""
        event = self.root.with_name("push.json")
        event.write_text(json.dumps({"ref": "refs/heads/main", "before": self.pushed}))
        self.pushed = git(self.root, "rev-parse", "HEAD")
        variables = {"GITHUB_EVENT_NAME": "push", "GITHUB_EVENT_PATH": str(event)}
        variables |= {"GITHUB_ACTIONS": "true", **dict(env)}
        return self.fork("nox", "-s", "ci", "--", *arguments, env=variables)

    def push(self, *arguments, succeeds=True, env=()):
        """Run CI for the new commits, and return its output."""
        return checked_output(self.start_ci(*arguments, env=env), succeeds)
