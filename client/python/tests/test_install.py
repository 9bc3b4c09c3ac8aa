"""pip's three ways. With ccache, they compile only what the build folder's settings differ in."""

import os
import shutil
import sys

import pytest
from support import BUILD, ROOT, python, run

import tensorbroker

pytestmark = pytest.mark.install


def cached(name):
    lines = (BUILD / "CMakeCache.txt").read_text().splitlines()
    return next(line.split("=", 1)[1] for line in lines if line.startswith(name + ":"))


@pytest.fixture
def checkout(tmp_path):
    """A repository of the files as they are now, committed or not."""
    folder = tmp_path / "checkout"
    for name in run(["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in ["init", "-q"], ["add", "."], ["commit", "-qm", "Test"]:
        run(git + command)
    return folder


def pip(tmp_path, *args, defines=()):
    defines = [f"-D{name}={cached(name)}" for name in ("TENSORBROKER_WERROR", *defines)]
    settings = {
        "TMPDIR": str(tmp_path),
        "CCACHE_BASEDIR": str(tmp_path),
        "CXX": cached("CMAKE_CXX_COMPILER"),
        "SKBUILD_BUILD_DIR": "build",
        "SKBUILD_CMAKE_ARGS": ";".join(defines),
    }
    run([sys.executable, "-m", "pip", *args, "--no-deps", "-q"], env=os.environ | settings)


def check_installed(site):
    code = """
        tb.local_daemon()
        tb.connect().put("a", [1, 2])
        print(tb.__version__, np.asarray(tb.connect().open("a")).sum())
        print(*{line.split()[-1] for line in open("/proc/self/maps") if "libtensorbroker" in line})
    """
    printed = run(python(code), env=os.environ | {"PYTHONPATH": str(site)}, cwd=site)
    library = site / "tensorbroker/libtensorbroker.so.2"
    assert printed == f"{tensorbroker.__version__} 3\n{library}"
    installed = os.environ | {"PYTHONPATH": str(site)}
    assert run([site / "bin/tbctl", "--version"], env=installed).endswith(tensorbroker.__version__)
    assert {"py.typed", "_native.pyi"} <= set(os.listdir(site / "tensorbroker"))


def test_from_a_git_url_by_way_of_a_wheel(checkout, tmp_path):
    pip(tmp_path, "wheel", f"git+file://{checkout}", "--wheel-dir", tmp_path / "wheels")
    shutil.rmtree(checkout)
    pip(tmp_path, "install", *(tmp_path / "wheels").iterdir(), "--target", tmp_path / "site")
    check_installed(tmp_path / "site")


def test_from_the_checkout(checkout, tmp_path):
    # The other test has compiled with a nanobind of its own. The build's is in ccache already.
    pip(tmp_path, "install", checkout, "--target", tmp_path / "site", defines=["nanobind_DIR"])
    shutil.rmtree(checkout)
    check_installed(tmp_path / "site")
