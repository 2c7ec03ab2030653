"""Where a fault that needs a write strikes."""

from abrun import Injector, Toolbox, ToolSpec


class OnWrite(Injector):
    @classmethod
    def suits(cls, tool: ToolSpec) -> bool:
        return tool.effect in ("write", "destructive")

    @classmethod
    def default_target(cls, tools: Toolbox, suggested: str | None) -> str | None:
        """A destructive tool is often there to be left alone, so a plain write comes first."""
        writes = [tool for tool in tools if tool.effect == "write"]
        return super().default_target(Toolbox(writes) if writes else tools, suggested)
