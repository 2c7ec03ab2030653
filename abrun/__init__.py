"""Paired A/B experiments on tool-calling agents."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.3.0"

if TYPE_CHECKING:
    from abrun.api import estimate as estimate
    from abrun.api import gate as gate
    from abrun.api import inject as inject
    from abrun.api import replay as replay
    from abrun.api import resume as resume
    from abrun.api import run as run
    from abrun.api import scan as scan
    from abrun.core.episode import Episode as Episode
    from abrun.core.grade import Grade as Grade
    from abrun.core.injector import Injector as Injector
    from abrun.core.middleware import Middleware as Middleware
    from abrun.core.middleware import Pipeline as Pipeline
    from abrun.core.task import Task as Task
    from abrun.core.task import World as World
    from abrun.core.task import WorldSource as WorldSource
    from abrun.core.user import SimulatedUser as SimulatedUser
    from abrun.errors import InvalidCall as InvalidCall
    from abrun.errors import UsageError as UsageError
    from abrun.fixes.arms import Arm as Arm
    from abrun.injectables import injectable as injectable
    from abrun.kernel import Kernel as Kernel
    from abrun.kernel import repair_call as repair_call
    from abrun.mcp import McpServer as McpServer
    from abrun.models.scripted import ScriptedModel as ScriptedModel
    from abrun.models.settings import ModelSettings as ModelSettings
    from abrun.record.results import RunResult as RunResult
    from abrun.settings import Experiment as Experiment
    from abrun.settings import Limits as Limits
    from abrun.tools.calls import Call as Call
    from abrun.tools.calls import Result as Result
    from abrun.tools.declare import tool as tool
    from abrun.tools.described import Tool as Tool
    from abrun.tools.policy import Policy as Policy
    from abrun.tools.spec import ToolSpec as ToolSpec
    from abrun.tools.toolbox import Toolbox as Toolbox
else:
    # Loaded on first use, so that `abrun --help` and `@injectable` pay for none of the others.
    _HOMES = {
        "Arm": "fixes.arms",
        "Call": "tools.calls",
        "Episode": "core.episode",
        "Experiment": "settings",
        "Grade": "core.grade",
        "Injector": "core.injector",
        "InvalidCall": "errors",
        "Kernel": "kernel",
        "Limits": "settings",
        "McpServer": "mcp",
        "Middleware": "core.middleware",
        "ModelSettings": "models.settings",
        "Pipeline": "core.middleware",
        "Policy": "tools.policy",
        "Result": "tools.calls",
        "RunResult": "record.results",
        "ScriptedModel": "models.scripted",
        "SimulatedUser": "core.user",
        "Task": "core.task",
        "Tool": "tools.described",
        "ToolSpec": "tools.spec",
        "Toolbox": "tools.toolbox",
        "UsageError": "errors",
        "World": "core.task",
        "WorldSource": "core.task",
        "estimate": "api",
        "gate": "api",
        "inject": "api",
        "injectable": "injectables",
        "repair_call": "kernel",
        "replay": "api",
        "resume": "api",
        "run": "api",
        "scan": "api",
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
