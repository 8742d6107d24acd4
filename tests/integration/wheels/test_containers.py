import os
import subprocess

from support import CUDA_MATRIX, free_port

from wheelkiln.indexes.settings import read_indexes
from wheelkiln.model.cell import this_platform
from wheelkiln.runtime.container import Container
from wheelkiln.runtime.engines import ImageRequest, RuntimeChooser
from wheelkiln.system.cache_dir import Cache
from wheelkiln.system.log import Log

IN_A_CONTAINER = "assert os.path.exists('/.dockerenv')"
# A string that doubles 27 times takes cc1plus 700 MB at a stroke. Under a cap, a compile that
# grows slowly may thrash for minutes before it is killed.
HUNGRY = """
    #define QUOTE(x) #x
    #define Q(x) QUOTE(x)
    #define Q5(x) Q(Q(Q(Q(Q(x)))))
    #define EAT(x)
    #define DROP(x) EAT(x)
    DROP(Q5(Q5(Q5(Q5(Q5(Q(Q(NAME))))))))
    int NAME;
"""


def test_a_wheel_is_built_in_the_image_with_the_fetched_toolchain(project, builder_image):
    project.package("cuda", IN_A_CONTAINER)
    output = project.configure(CUDA_MATRIX, f'image = "{builder_image}"', runtime="auto").build()
    [entry] = project.manifest
    assert f"runtime: a container from {builder_image}, since docker answers" in output
    assert entry["image"]["name"] == builder_image and entry["checks"]["import"] == "passed"
    assert project.wheels[0].stat().st_uid == os.getuid()
    assert "is up to date" in project.build()


def test_the_launcher_runs_under_python_3_8(project, builder_image):
    project.package("cuda").configure(CUDA_MATRIX, f'image = "{builder_image}"', "container")
    project.build("--python", "3.8")
    assert "cp38" in project.wheels[0].name and project.jobs[0]["compiles"]["cicc"]["miss"] == 1


def test_an_images_own_toolkit_is_used(project, builder_image, toolkit):
    top = f'container-args = ["--volume={toolkit.root}:/usr/local/cuda:ro"]'
    project.package("cuda", "assert os.readlink(os.environ['CUDA_HOME'] + '/nvvm')[:5] == '/usr/'")
    project.configure(CUDA_MATRIX, top).build("--runtime", "container", "--image", builder_image)
    assert project.jobs[0]["compiles"]["cicc"] == {"hit": 0, "miss": 1}


def test_auto_falls_back_and_says_why_and_container_never_does(project, builder_image):
    missing = f'image = "127.0.0.1:{free_port()}/missing"'
    project.package("pure").configure(missing, runtime="auto")
    assert "runtime: the host, since the image 127.0.0.1" in project.build()
    assert "can't be pulled" in project.fail("--runtime", "container")


def test_a_file_from_a_container_that_fails_belongs_to_the_caller(
    builder_image, tmp_path, monkeypatch
):
    caller = os.getuid() or 12345
    monkeypatch.setattr(os, "getuid", lambda: caller)
    monkeypatch.setenv("WHEELKILN_CACHE", str(tmp_path / 'a, "b"'))
    cache = Cache()
    cache.work.mkdir(parents=True)
    cache.work.chmod(0o777)
    image, _ = RuntimeChooser("container").choose(ImageRequest(builder_image), Log())
    container = Container(image, cache, read_indexes(), Log(), cache.work, this_platform())
    with container.started([]):
        failed = container.run(["sh", "-c", "mkdir d && touch d/f && exit 3"], "", check=False)
    assert failed.status == 3 and (cache.work / "d/f").stat().st_uid == caller


def test_a_build_passes_under_a_cap_that_kills_two_plain_compiles(project, builder_image):
    hungry = {f"{name}.cpp": HUNGRY.replace("NAME", name) for name in "ab"}
    rules = "all: a.o b.o\n%.o: %.cpp\n\t$(CXX) -c $< -o $@\n"
    project.package("pure").write({**hungry, "Makefile": rules.encode()})
    cap = ["--memory=1100m", "--memory-swap=1100m"]
    docker = ["docker", "run", "--rm", "--network=none", *cap, f"--volume={project.root}:/src:ro"]
    script = "cp -r /src /tmp/src && timeout 60 make -j2 -C /tmp/src"
    plain = subprocess.run([*docker, builder_image, "sh", "-c", script], capture_output=True)
    assert plain.returncode and b"Killed" in plain.stderr

    top = f'image = "{builder_image}"\ncontainer-args = {cap}'
    project.configure('before-build = "make -j2"', top, runtime="container").build()
    assert project.jobs[0]["compiles"]["c++"]["miss"] == 2
