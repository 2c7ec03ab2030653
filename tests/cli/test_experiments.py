import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support.cli import abrun, abrun_json
from support.provider import REFUND, follower
from support.runs import REFUNDS, edit

from abrun import Experiment, UsageError

pytestmark = pytest.mark.usefixtures("here")


def test_inject_prints_both_arms_the_finding_and_where_it_saved(provider):
    done = abrun("inject", *provider.options, "--out", "run")
    said = (
        "SCRIPTED",
        "exactly one more turn",
        "+1.00",
        "The fix, against baseline",
        "With no fault, no cost",
        "Controls passed",
        "Saved in run",
    )
    assert (places := list(map(done.stdout.index, said))) == sorted(places)
    assert len(provider.requests) <= 45
    assert len((done.stderr + done.stdout).splitlines()) <= 30
    edit("run/cassettes/trial-0001.json", "is booked", "is lost")
    assert "turn 6" in abrun("replay", "run", status=1).stdout


def test_json_is_alone_on_stdout_whatever_a_tool_prints(provider):
    provider.script = follower(REFUND)
    Path("refunds.py").write_text("\ufeffprint('hello')" + REFUNDS, newline="\r\n")
    result = abrun_json(
        "inject", *provider.options, "--task", "refunds.py", "--target", "refund", "--out", "run"
    )
    assert result == json.loads(Path("run/result.json").read_text())
    assert (result["schema"], result["comparisons"][0]["retry_turns_per_error"]) == ("abrun.result/3", 1.0)
    assert abrun_json("replay", "run", "--task", "refunds.py")["source"] == "replay"


@pytest.mark.parametrize(
    "options",
    [
        "inject --injector drop --every-retry --arms baseline,repair --seed 7 --no-controls --price 1,2 --max-turns 9",
        "inject --injector error,timeout --rate 0.5,0.9 --arms baseline --param top_p=0.9 --reasoning-effort low",
        "scan --injectors error --at 1 --target book_flight --pairing independent",
    ],
)
def test_the_recorded_command_reproduces_the_experiment(provider, options):
    first = abrun_json(*options.split(), *provider.options, "--trials", "1")
    assert abrun_json(*shlex.split(first["command"])[1:])["experiment"] == first["experiment"]


def test_a_cap_exits_3_and_resume_goes_on(provider):
    assert (
        "--max-requests"
        in abrun("inject", *provider.options, "--max-requests", 5, "--out", "run", status=3).stdout
    )
    assert abrun_json("resume", "run", "--max-requests", 100)["state"] == "finished"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--task", "airlin"], "Did you mean 'airline'"),
        (["--task", "gone.py"], "no file gone.py"),
        (["--task", "broken.py"], "broken.py failed to import at line 2: NameError"),
        (["--task", "empty.py"], "does not define `task` or `tasks`"),
        (["--injector", "alais"], "Did you mean 'alias'"),
        (["--target", "convert"], "Did you mean 'convert_currency'"),
        (["--arms", "baseline,fake"], "Did you mean 'fak'"),
        (["--rate", "often"], "a chance between 0 and 1"),
        (["--header", "token"], "takes a name"),
        (["--trials", "0"], "trials"),
        (["--price", "cheap"], "dollars per million"),
        (["--base-url", "localhost:8000"], "is not a base URL"),
        (["--check", "true"], "go together"),
    ],
)
def test_bad_input_is_named_before_any_request(provider, arguments, message):
    Path("broken.py").write_text("import abrun\nundefined\n")
    Path("empty.py").write_text("")
    assert message in abrun("inject", *provider.options, *arguments, status=2).stderr
    assert (provider.requests, Path("runs").exists()) == ([], False)


def test_an_unknown_model_and_a_password_in_a_url_are_refused(provider):
    assert (
        "Unknown model"
        in abrun("inject", "--model", "no-such-model", "--base-url", provider.url, status=2).stderr
    )
    url = provider.url.replace("//", "//me:hunter22@")
    assert "hunter22" not in abrun("inject", "--model", "openai/x", "--base-url", url, status=2).stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trails = 3", "Did you mean 'trials'"),
        ('[[models]]\nname = "local"\nbaseurl = "x"', "Did you mean 'base_url'"),
        ('injectors = [{name = "alias", probabilty = 1}]', "Did you mean 'probability'"),
        ("# nothing", "is empty"),
        ("trials = ", "not valid TOML"),
        ('injectors = ["alias", "alias"]', "same entry twice"),
    ],
)
def test_a_wrong_experiment_file_is_refused(text, message):
    Path("study.toml").write_text(text)
    with pytest.raises(UsageError, match=message):
        Experiment.load("study.toml")


def test_a_file_saved_on_windows_is_the_same_experiment():
    Path("study.toml").write_text('\ufeff\ntrials = 4\n\npairing = "Independent"\n', newline="\r\n")
    assert Experiment.load("study.toml") == Experiment(trials=4, pairing="independent")


def test_list_names_everything_built_in():
    listing = abrun_json("list")
    assert {"alias", "drop", "poison"} < set(listing["injectors"])
    assert {"baseline", "fak", "vdso", "retry", "loop-breaker"} < set(listing["arms"])
    assert "warehouse" in abrun("list").stdout


def test_help_imports_nothing_heavy():
    program = (
        "import atexit, sys; from abrun.cli import main; sys.argv[1:] = ['--help'];"
        "atexit.register(lambda: print({'pydantic', 'rich', 'aiohttp', 'asyncio'} & set(sys.modules))); main()"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).endswith("set()\n")


def test_a_reader_that_has_left_does_not_change_the_exit_status(provider):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "abrun", "inject", *provider.options, "--max-requests", "3"]
    done = subprocess.run(command, stdout=writing, stderr=writing, check=False)
    os.close(writing)
    assert done.returncode == 3
