"""The wheel holds everything that the commands need, and works from any folder."""

import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest
from support.cli import ROOT


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("build") / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "runs", "tests"))
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    return next((source / "dist").glob("*.whl"))


def test_it_is_small_and_whole(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    sources = (file for file in (ROOT / "abrun").rglob("*") if file.is_file() and file.suffix != ".pyc")
    assert {file.relative_to(ROOT).as_posix() for file in sources} <= names
    assert {name.partition("/")[0] for name in names if ".dist-info/" not in name} == {"abrun"}
    # The study's recordings stay out.
    data = (each for each in zipfile.ZipFile(wheel).infolist() if not each.filename.endswith(".py"))
    assert sum(each.compress_size for each in data) < 100_000 and wheel.stat().st_size < 1_000_000


def test_it_injects_replays_and_reports_from_any_folder(wheel, provider, here):
    zipfile.ZipFile(wheel).extractall("site")
    # Without `site`, the checkout's editable install can't fill a gap in the wheel.
    paths = [str(here / "site"), sysconfig.get_path("purelib"), sysconfig.get_path("platlib")]
    program = f"import sys; sys.path += {paths!r}; from abrun.cli import main; main()"
    for arguments in (
        ["inject", *provider.options, "--out", "run"],
        ["replay"],
        ["report", "run"],
        ["turntax"],
    ):
        done = subprocess.run(
            [sys.executable, "-S", "-c", program, *arguments], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr


def test_with_no_dependencies_the_command_says_what_is_missing(wheel):
    program = f"import sys; sys.path.append({str(wheel)!r}); from abrun.cli import main"
    done = subprocess.run([sys.executable, "-IS", "-c", program], capture_output=True, text=True)
    assert done.stderr.startswith("Error: abrun was installed with --no-deps")
