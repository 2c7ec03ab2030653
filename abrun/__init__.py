"""Paired A/B experiments on tool-calling agents."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from abrun.api import estimate as estimate
    from abrun.api import inject as inject
    from abrun.api import replay as replay
    from abrun.api import resume as resume
    from abrun.api import run as run
    from abrun.errors import InvalidCall as InvalidCall
    from abrun.errors import UsageError as UsageError
    from abrun.experiment.arms import Arm as Arm
    from abrun.experiment.results import RunResult as RunResult
    from abrun.experiment.settings import Experiment as Experiment
    from abrun.experiment.settings import Limits as Limits
    from abrun.kernel import Kernel as Kernel
    from abrun.kernel import repair_call as repair_call
    from abrun.mcp import McpServer as McpServer
    from abrun.models.base import ModelSettings as ModelSettings
    from abrun.models.scripted import ScriptedModel as ScriptedModel
    from abrun.task import Task as Task
    from abrun.tools.calls import Call as Call
    from abrun.tools.calls import Result as Result
    from abrun.tools.declare import tool as tool
    from abrun.tools.injector import Injector as Injector
    from abrun.tools.middleware import Middleware as Middleware
    from abrun.tools.policy import Policy as Policy
    from abrun.tools.spec import ToolSpec as ToolSpec
    from abrun.tools.toolbox import Toolbox as Toolbox
else:
    # Loaded on first use, so that `abrun --help` pays for none of them.
    _HOMES = {
        "Arm": "experiment.arms",
        "Call": "tools.calls",
        "Experiment": "experiment.settings",
        "Injector": "tools.injector",
        "InvalidCall": "errors",
        "Kernel": "kernel",
        "Limits": "experiment.settings",
        "McpServer": "mcp",
        "Middleware": "tools.middleware",
        "ModelSettings": "models.base",
        "Policy": "tools.policy",
        "Result": "tools.calls",
        "RunResult": "experiment.results",
        "ScriptedModel": "models.scripted",
        "Task": "task",
        "ToolSpec": "tools.spec",
        "Toolbox": "tools.toolbox",
        "UsageError": "errors",
        "estimate": "api",
        "inject": "api",
        "repair_call": "kernel",
        "replay": "api",
        "resume": "api",
        "run": "api",
        "tool": "tools.declare",
    }
    __all__ = list(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'abrun' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"abrun.{_HOMES[name]}"), name)
        return value

    def __dir__():
        return [*__all__, "__version__"]
