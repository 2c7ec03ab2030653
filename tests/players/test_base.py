"""`--base`: each version runs its own code, with the working folder's untracked files."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from guard.rig import KEY
from players.test_ship import script
from support.cli import ROOT

import abrun
from abrun.experiment.old_version import OldVersion
from abrun.record.store import RunFolder

AGENT = "python agent.py"


def git(*arguments, cwd="."):
    settings = [
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
        "-c",
        "protocol.file.allow=always",
    ]
    done = subprocess.run(["git", *settings, *arguments], cwd=cwd, capture_output=True, text=True, check=True)
    return done.stdout.strip()


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def commit(files=(), cwd="."):
    write(dict(files))
    git("init", "-q", "-b", "main", cwd=cwd)
    git("add", ".", cwd=cwd)
    git("commit", "-qm", "A version", cwd=cwd)
    return git("rev-parse", "HEAD", cwd=cwd)


def old_version(base="HEAD", agent=AGENT, **keys):
    experiment = abrun.Experiment(gate=True, base=base, agent=agent, **keys)
    return OldVersion(experiment, [abrun.Arm(name="baseline", agent=agent)], Path.cwd())


def files_of(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in Path(folder).rglob("*") if f.is_file()}


@pytest.fixture
def shop(upstream, here, monkeypatch):
    """The example, in a subfolder of a repository."""
    upstream.script = script
    shutil.copytree(ROOT / "examples" / "ship", "repository/shop")
    monkeypatch.chdir("repository/shop")
    shutil.copy("current.py", "agent.py")
    commit({".gitignore": ".env\nruns\n"}, cwd="..")
    monkeypatch.setenv("PATH", os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]))
    monkeypatch.setenv("OPENAI_BASE_URL", f"{upstream.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    write({"cases.csv": "id,total\nA1,10.5\nA2,12\n"})

    def gate(**options):
        usual = {"base": "main", "agent": AGENT, "cases": "cases.csv", "injectors": ["error"], "margin": 0.5}
        return abrun.gate(judge="none", controls=False, **usual | options)

    return gate


def test_a_lost_retry_is_blocked_and_the_run_resumes_and_replays_after_the_branch_has_moved(shop, here):
    first = git("rev-parse", "HEAD")
    shutil.copy("no_retry.py", "agent.py")
    before = files_of("../.git")
    stopped = shop(max_requests=10)
    assert (stopped.exit_status, files_of("../.git")) == (3, before)
    git("commit", "-qam", "Lose the retry")
    result = abrun.resume(stopped.path, limits=abrun.Limits(max_requests=999))
    assert (result.exit_status, result.design.arms, result.experiment.base) == (4, ["old", "new"], first)
    assert result.gate.checks[1].completed == [7, 0]
    assert f"--base {first}" in result.command
    assert abrun.replay(result.path, agent=AGENT).differences == []
    assert not any(str(here.parents[1]).encode() in text for text in files_of(result.path).values())


def test_both_versions_get_the_untracked_files_and_the_working_folders_check_and_reset(shop):
    reads = "assert open('.env').read() == 'A=1'\n" + Path("current.py").read_text()
    commit({"agent.py": reads, "check.py": "raise SystemExit('An older check.')"}, cwd="..")
    write({".env": "A=1", "check.py": (ROOT / "examples/ship/check.py").read_text()})
    result = shop(check="python check.py", reset='echo >> "$ABRUN_PROJECT/resets"')
    assert (result.exit_status, result.gate.alike) == (0, True)
    assert len(Path("resets").read_text()) == 4 * result.trials_done


def test_the_old_agent_runs_its_own_copy_of_a_file_that_the_reset_and_the_check_name(shop):
    def module(version):
        note = "print(sys.argv[1:2], {!r}, file=open({!r}, 'a'), flush=True)"
        return f"import sys\n{note.format(version, str(Path('../../seen').resolve()))}\n"

    agent = "import shop\n" + Path("current.py").read_text()
    commit({"agent.py": agent, "shop.py": module("old"), "state": "old"}, cwd="..")
    write({"shop.py": module("new"), "state": "new", "check.py": "import shop"})
    check = "python check.py check && grep -q written state"
    result = shop(agent=f"echo written > state; {AGENT}", reset="python shop.py reset", check=check, trials=1)
    seen = set(Path("../../seen").read_text().splitlines())
    assert seen == {"['reset'] new", "['check'] new", "[] old", "[] new"}
    assert all(play.episode.completed for play in next(iter(RunFolder(result.path).trials())).plays)


def test_a_reset_in_the_background_must_say_whose_file_it_reads(shop):
    commit({"agent.py": Path("current.py").read_text(), "shop.py": "import time; time.sleep(60)"}, cwd="..")
    write({"shop.py": "import time; time.sleep(61)"})
    with pytest.raises(abrun.UsageError, match=r"\$ABRUN_PROJECT/shop.py"):
        shop(reset="python shop.py &", trials=1)
    assert shop(reset="python $ABRUN_PROJECT/shop.py &", trials=1, out="runs/b").trials_done == 1


def test_an_old_version_that_cannot_run_lets_nothing_pass(shop):
    commit({"agent.py": "import gone"}, cwd="..")
    shutil.copy("current.py", "agent.py")
    result = shop(check="python check.py")
    assert result.exit_status == 5
    assert "The old version never completed" in result.gate.reason
    assert "gone" in result.gate.reason


def test_a_program_that_offers_no_write_and_has_no_check_is_refused_at_once(shop):
    write({"policy.toml": 'tools.refund = { effect = "read" }'})
    write({"cases.csv": "id,total\n" + "".join(f"A{n},1.5\n" for n in range(40))})
    with pytest.raises(abrun.UsageError, match="no write and has no check"):
        shop(policy="policy.toml", concurrency=1, out="runs/refused")
    assert abrun.replay("runs/refused").trials_done == 3


@pytest.mark.usefixtures("here")
class TestTheOldFolder:
    def test_it_has_the_old_files_and_borrows_only_what_is_untracked_and_not_built(self):
        ignored = ".env\ndist\nnode_modules\n__pycache__\nbot\n"
        commit({"agent.py": "old", "gone.py": "old", "ü b.md": "old", ".gitignore": ignored})
        git("rm", "-q", "gone.py")
        commit({"agent.py": "new", "added.py": "new"})
        lent = {".env": "A=1", "data/notes.txt": "mine", "node_modules/left/index.js": ""}
        write(lent | {"dist/agent.js": "new", "__pycache__/agent.pyc": "new", "bot": "\0"})
        Path("bot").chmod(0o755)
        old = old_version("HEAD~1")
        folder = old.arms[0].folder
        names = {".git", ".gitignore", "agent.py", "gone.py", "ü b.md", ".env", "data", "node_modules"}
        assert {each.name for each in folder.iterdir()} == names
        assert [(folder / name).read_text() for name in ("agent.py", *lent)] == ["old", *lent.values()]
        assert git("log", "--format=%H", cwd=folder) == old.commit
        assert git("diff", "HEAD", cwd=folder) == ""
        del old
        assert not folder.exists()

    def test_a_link_in_the_old_version_leads_no_write_into_the_users_folder(self, here):
        write({"outside/check.py": "mine", "project/agent.py": ""})
        os.chdir("project")
        Path("tools").symlink_to(here / "outside")
        commit()
        Path("tools").unlink()
        commit({"tools/check.py": "new"})
        write({"tools/.env": ""})
        old_version("HEAD~1", check="python tools/check.py")
        assert files_of(here / "outside") == {"check.py": b"mine"}

    def test_a_submodule_is_at_its_old_commit(self):
        commit({"prompts/system.md": "old"}, cwd="prompts")
        commit({"project/agent.py": ""}, cwd="project")
        os.chdir("project")
        git("submodule", "add", "-q", "../prompts")
        commit()
        commit({"prompts/system.md": "new"}, cwd="prompts")
        old = old_version()
        assert (old.arms[0].folder / "prompts/system.md").read_text() == "old"
        git("rm", "-qf", "prompts")
        with pytest.raises(abrun.UsageError, match="submodule prompts is no longer here"):
            old_version()

    def test_a_worktree_and_a_hooks_variables_do_not_mislead_it(self, here, monkeypatch):
        commit({"project/agent.py": "old"}, cwd="project")
        git("worktree", "add", "-q", "../other", cwd="project")
        os.chdir("other")
        write({"agent.py": "new"})
        before = files_of(here / "project")
        monkeypatch.setenv("GIT_DIR", str(here / "project/.git/worktrees/other"))
        old = old_version()
        assert ((old.arms[0].folder / "agent.py").read_text(), files_of(here / "project")) == ("old", before)

    def test_changed_dependencies_are_named(self):
        commit({"agent.py": "", "requirements.txt": "openai==1\n"})
        assert old_version().caveats == {}
        write({"requirements.txt": "openai==2\n"})
        assert "requirements.txt has changed" in old_version().caveats["Dependencies"]

    def test_what_git_cannot_give_is_refused_with_the_cause(self, here):
        def refusal(*arguments):
            with pytest.raises(abrun.UsageError) as raised:
                old_version(*arguments)
            return str(raised.value)

        assert "Run abrun in your repository" in refusal()
        commit({"project/agent.py": "", "project/.gitignore": "dist"}, cwd="project")
        commit({"project/later/agent.py": ""}, cwd="project")
        os.chdir("project")
        for name in ("mian", "--help", "", "HEAD:agent.py"):
            assert f"has no commit '{name}'" in refusal(name)
        write({"dist/agent.js": ""})
        assert "Build it in the command" in refusal("HEAD", "node dist/agent.js")
        old_version("HEAD", "npm run build && node dist/agent.js")
        os.chdir("later")
        assert "has no folder later" in refusal("HEAD~1")
        git("clone", "-q", "--depth=1", f"file://{here}/project", here / "shallow")
        os.chdir(here / "shallow")
        assert "fetch-depth" in refusal("HEAD~1")
        assert old_version().commit == git("rev-parse", "HEAD")
