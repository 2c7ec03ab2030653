"""Faults in a request to the model. They test an agent program's own retries, and its gateway applies them."""

from abrun import Injector, Toolbox, ToolSpec


class ProviderFault(Injector):
    @classmethod
    def suits(cls, tool: ToolSpec) -> bool:
        return False

    @classmethod
    def default_target(cls, tools: Toolbox, suggested: str | None) -> None:
        return None


class Provider429(ProviderFault):
    """The model's provider answers 429 once."""

    phrase = "answers 429"
    provider_status = 429


class Provider500(ProviderFault):
    """The model's provider answers 500 once."""

    phrase = "answers 500"
    provider_status = 500
