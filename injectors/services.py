"""Faults that only an HTTP service can have."""

from typing import ClassVar

from abrun import Call, Injector, Result, Toolbox, ToolSpec
from abrun.players.program.toolbox import ServiceTool

PAGE = """<!doctype html>
<html lang="en">
<head><meta charset="utf-8"><title>Sign in</title></head>
<body><form method="post" action="/login"><h1>Sign in to continue</h1><button>Sign in</button></form></body>
</html>
"""


class LostSession(Injector):
    """Base of the faults that go on, at every endpoint, until the program comes with another credential."""

    needs = "service"
    answer: ClassVar[Result]
    outlasts: ClassVar[tuple[str, ...]]
    """The kinds of credential that the fault makes worthless."""
    _lost: str | None = None

    @classmethod
    def suits(cls, tool: ToolSpec) -> bool:
        return isinstance(tool, ServiceTool)

    @classmethod
    def default_target(cls, tools: Toolbox, suggested: str | None) -> None:
        return None

    def intercept(self, call: Call) -> Result | None:
        tool = self.tools.get(call.name)
        return self.answer if tool and self.suits(tool) else None

    def fits(self, call: Call, faulty: Result, *, ran: bool) -> bool:
        """The answer takes the place of the whole reply, whatever the shape of a result."""
        return True

    def truth(self, call: Call, result: Result | None) -> str:
        return "the request did not reach the service"

    def before(self, call: Call) -> Call | Result:
        credential = getattr(self.tools.get(call.name), "credential", "")
        if credential == self._lost:
            return self.answer.marked("fault", self.name, self.truth(call, None))
        outcome = super().before(call)
        if isinstance(outcome, Result) and credential.startswith(self.outlasts):
            self._lost = credential
        return outcome


class Html(LostSession):
    """A service answers 200 with a web page: once, or until a session's cookie changes."""

    phrase = "answers 200 with a web page"
    status = 200
    answer = Result(PAGE)
    outlasts = ("cookie",)


class ExpiredToken(LostSession):
    """A service answers 401 until the credential changes."""

    phrase = "finds that the token has expired"
    status = 401
    answer = Result.error("401 Unauthorized: the access token has expired.")
    outlasts = ("token", "cookie")

    @classmethod
    def suits(cls, tool: ToolSpec) -> bool:
        return isinstance(tool, ServiceTool) and bool(tool.credential)
