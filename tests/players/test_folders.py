"""What an episode's folder and HOME hold, and that nothing written there reaches the user's files."""

import errno
import json
import os
import subprocess
import sys
import venv

import pytest
from players.rig import PLAIN, PYTHON

import abrun
from abrun.errors import UsageError
from abrun.players.program import folders, layout, project
from abrun.record.store import RunFolder


def trials(played):
    return RunFolder(played.folder).trials()


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.fixture
def home(inject, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HOME", str(folder := tmp_path_factory.mktemp("home")))
    return folder


@pytest.fixture
def outside(tmp_path_factory):
    return tmp_path_factory.mktemp("outside")


@pytest.fixture
def printed(inject, home):
    """The words that a command prints in an episode."""

    def printed(command, **settings):
        played = inject(f"({command}) 2>&1; {PLAIN} chat >&2", "none", None, **settings)
        return played.episodes(clean=True)[0].answer.split()

    return printed


@pytest.fixture
def versions(inject, home, here, outside):
    """What a command prints in an old version, which lies in `outside`, and in the working folder's."""
    arms = f"from pathlib import Path\nfrom abrun import Arm\nold = Arm(folder=Path({str(outside)!r}))"
    (here / "arms.py").write_text(arms)

    def versions(command):
        agent = f"({command}) 2>&1; {PLAIN} chat >&2"
        played = inject(agent, "none", None, arms=["arms.py:old", "baseline"])
        answers = {play.arm: play.episode.answer for play in next(iter(trials(played))).plays}
        return answers["old"], answers["baseline"]

    return versions


def test_no_link_leads_a_write_to_the_users_files(printed, here, home, outside):
    write(outside, {"data/file": "real", "file": "real", "dotfiles/agent/settings": "real"})
    write(here, {"inside": "real"})
    links = {"folder": outside / "data", "file": outside / "file", "absolute": here / "inside", "loop": here}
    links |= {
        "relative": os.path.relpath(outside / "file", here),
        "dangling": outside / "new",
        "self": "self",
    }
    for name, target in links.items():
        (here / name).symlink_to(target)
    (outside / "data/round").symlink_to(outside / "data")
    (home / ".agent").symlink_to(outside / "dotfiles/agent")
    (home / ".agentrc").symlink_to(outside / "file")
    before = contents(outside)
    files = "folder/round/file file relative absolute loop/inside ~/.agent/settings ~/.agentrc"
    seen = printed(f"for f in {files}; do cat $f; echo; echo changed > $f; done; echo > dangling")
    assert seen == ["real"] * 4 + ["changed"] + ["real"] * 2
    assert contents(outside) == before and (here / "inside").read_text() == "real"


def test_home_holds_copies_and_links_only_caches_and_what_is_shared(printed, home):
    names = (".agent/token", ".agent/memory", ".config/app/login", ".cache/model", "work/a", "notes/a")
    write(home, dict.fromkeys(names, "old\n") | {".agent/history": "x" * 2_000_000})
    command = f"cd; cat {' '.join(names[:5])}; ls . .agent; echo new | tee {' '.join(names)} .agent/history"
    seen = printed(f"{command} >/dev/null 2>&1", share=["~/.agent/token", "work", "~/work/a"])
    assert seen == ["old"] * 5 + [".:", "work", ".agent:", "memory", "token"]
    assert [name for name in names if "new" in (home / name).read_text()] == [names[0], *names[3:5]]
    assert (home / ".agent/history").stat().st_size == 2_000_000


def test_full_folders_in_home_do_not_crowd_out_a_small_ones_settings(printed, home):
    write(home, {f".config/app{app}/{number}": "" for app in range(20) for number in range(40)})
    write(home, {".zagent/settings": "one ", ".config/zagent/settings": "two"})
    assert printed("cat ~/.zagent/settings ~/.config/zagent/settings") == ["one", "two"]


def test_sharing_what_does_not_exist_is_refused(printed):
    with pytest.raises(UsageError, match=r"--share '~/\.agnet' is neither"):
        printed("true", share="~/.agnet")


def test_dependencies_are_linked_and_runs_are_left_out(printed, here):
    write(here, {"env/pyvenv.cfg": "", "web/node_modules/a/index.js": "", ".mypy_cache/CACHEDIR.TAG": ""})
    write(here, {"data/trials.jsonl": "", "tapes/trial-0001.json": ""})
    printed("true")
    seen = printed("find . -type l | sort; echo and; find . -type f")
    assert seen == ["./env", "./web/node_modules", "and", "./data/trials.jsonl"]


def test_an_edit_during_the_run_reaches_no_episode(inject, here):
    (here / "prompt.txt").write_text("first")
    agent = f'cat prompt.txt; echo edited > "$ABRUN_PROJECT/prompt.txt"; {PLAIN} chat >&2'
    played = inject(agent, "none", None, trials=4, concurrency=1)
    assert {play.episode.answer for trial in trials(played) for play in trial.plays} == {"first"}


@pytest.mark.parametrize(("limit", "message"), [("MAX_FILES", "15 files"), ("MAX_BYTES", "0 MB")])
def test_a_folder_past_the_limit_is_refused_with_the_way_out(printed, here, monkeypatch, limit, message):
    monkeypatch.setattr(project, limit, 15)
    write(here, {"a.py": "a", **{f"data/{number}": "x" for number in range(20)}})
    with pytest.raises(UsageError, match=f"limit of {message}.*'data'.*--share"):
        printed("true")
    assert printed("cat data/7", share="data") == ["x"]


def test_git_works_in_the_copy_and_leaves_the_users_repository_alone(printed, here):
    git = "git -c user.name=a -c user.email=a@example.com"
    subprocess.run(f"git init -q . && {git} commit -qm first --allow-empty", shell=True, check=True)
    before = contents(here / ".git")
    assert printed(f"touch a; git add a; {git} commit -qm second; git log --format=%s") == ["second", "first"]
    assert contents(here / ".git") == before


def install(environment, source, style):
    """An environment with `shopbot` installed from the folder `source`, as pip leaves it."""
    venv.create(environment, symlinks=True)
    site = next(environment.glob("lib/*/site-packages"))
    finder = f"import sys\nMAPPING = {{'shopbot': '{source}/src/shopbot'}}\nsys.path.append(MAPPING['shopbot'][:-8])"
    origin = {"url": source.as_uri(), "dir_info": {"editable": style != "copied"}}
    files = {
        "path": {"_shopbot.pth": f"{source}/src\n"},
        "finder": {
            "__editable__.shopbot.pth": "import __editable___finder",
            "__editable___finder.py": finder,
        },
        "copied": {"shopbot/__init__.py": "print('new')"},
    }[style]
    write(site, files | {"shopbot-1.dist-info/direct_url.json": json.dumps(origin), "dependency.py": ""})
    write(environment, {"bin/shopbot": f"#!{environment}/bin/python\nimport dependency, shopbot"})
    (environment / "bin/shopbot").chmod(0o755)


@pytest.fixture
def two_versions(here, outside):
    write(here, {"src/shopbot/__init__.py": "print('new'); open(__file__ + '.log', 'w')"})
    write(outside, {"src/shopbot/__init__.py": "print('old')"})
    yield
    assert not list(here.rglob("*.py.log"))


@pytest.mark.usefixtures("two_versions")
@pytest.mark.parametrize("style", ["path", "finder"])
@pytest.mark.parametrize("place", ["linked", "only in the working folder", "elsewhere"])
def test_an_editable_install_loads_each_arms_own_copy(
    versions, here, home, outside, monkeypatch, style, place
):
    environment = (home if place == "elsewhere" else here) / ".venv"
    install(environment, here, style)
    monkeypatch.setenv("PATH", f"{environment}/bin:{os.environ['PATH']}")
    # An MCP client starts its server with little more than PATH.
    ways = ["shopbot", "env -i PATH=$PATH python -I -c 'import shopbot'"]
    if place == "linked":
        (outside / ".venv").symlink_to(environment)
        ways += [".venv/bin/shopbot", ". .venv/bin/activate && python -c 'import shopbot'"]
    assert [answer.split() for answer in versions("; ".join(ways))] == [
        [v] * len(ways) for v in ("old", "new")
    ]


@pytest.mark.usefixtures("two_versions")
def test_a_search_path_into_the_working_folder_leads_into_the_copy(versions, here, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{here}/src")
    assert versions(f"{PYTHON} -c 'import shopbot'") == ("old", "new")


@pytest.mark.usefixtures("two_versions")
@pytest.mark.parametrize(
    ("style", "command", "message"),
    [
        ("path", "{env}/bin/python -m shopbot", "has an editable install.*first on PATH"),
        ("finder", "{env}/bin/shopbot", "has an editable install"),
        ("copied", "{env}/bin/shopbot", "shopbot was installed from.*pip install -e"),
        ("path", "python3 {here}/src/shopbot", "Write it as src/shopbot"),
    ],
)
def test_a_command_that_would_run_one_version_in_both_arms_is_refused(
    versions, here, home, upstream, style, command, message
):
    install(home / "env", here, style)
    with pytest.raises(UsageError, match=message):
        versions(command.format(env=home / "env", here=here))
    assert not upstream.raw


def test_a_workspace_in_node_modules_is_each_arms_own(versions, here, outside):
    write(here, {"packages/core/version": "new ", "node_modules/dep/version": "dep ", ".env": "secret"})
    write(outside, {"packages/core/version": "old "})
    for link, target in {"@shop/core": "../../packages/core", ".bin/core": "../@shop/core/version"}.items():
        (here / "node_modules" / link).parent.mkdir()
        (here / "node_modules" / link).symlink_to(target)
    for name in ("node_modules", ".env"):
        (outside / name).symlink_to(here / name)
    seen = versions("cd node_modules; cat @shop/core/version .bin/core dep/version ../.env; echo > ../.env")
    assert seen == ("old old dep secret", "new new dep secret") and (here / ".env").read_text() == "secret"


def full(*_, **__):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize("when", ["copying", "playing"])
def test_a_full_disk_stops_the_run_resumably_and_blames_no_agent(inject, here, outside, monkeypatch, when):
    """The agent fails in the second episode, as it would for want of room."""
    seen, probe = outside / "seen", folders.tempfile.TemporaryFile
    (here / "file").touch()
    agent = f"echo >> {seen}; {PLAIN} chat; test $(wc -l < {seen}) != 2 -o {when} = copying"
    with monkeypatch.context() as patch:
        if when == "copying":
            patch.setattr(layout, "_copy", full)
        else:
            is_full = lambda: seen.exists() and len(seen.read_text()) > 1  # noqa: E731
            patch.setattr(
                folders.tempfile, "TemporaryFile", lambda **kw: (full if is_full() else probe)(**kw)
            )
        played = inject(agent)
    assert played.result.state == "stopped" and "is full" in played.result.stop_reason
    assert not list(trials(played))
    assert abrun.resume(played.folder).state == "finished"
    assert {play.episode.outcome for trial in trials(played) for play in trial.plays} == {"answered"}


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_an_agents_own_write_error_on_a_disk_with_room_is_its_crash(inject, monkeypatch):
    monkeypatch.setattr(folders, "_LITTLE_ROOM_BYTES", 10**6)
    episode = inject(f"{PLAIN} chat; /bin/echo > /dev/full").episode
    assert episode.outcome == "crashed" and "No space left" in episode.error
