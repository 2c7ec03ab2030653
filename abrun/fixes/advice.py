"""Errors that name the next step."""

from abrun.core.middleware import Middleware
from abrun.fixes.failures import check_first, failure_of, is_write, with_advice
from abrun.tools.calls import Call, Result


class Advice(Middleware):
    """Adds to each error what to do next. It sends nothing itself."""

    def after(self, call: Call, result: Result) -> Result:
        advice = self.next_step(call, result) if result.is_error else ""
        return with_advice(result, advice) if advice else result

    def next_step(self, call: Call, result: Result) -> str:
        match failure_of(self.tools, call, result):
            case "invalid" if self.tools.get(call.name) is None:
                return "Nothing ran. Call the tool again by its right name."
            case "invalid":
                return f"Nothing ran. Correct the arguments and call {call.name} again."
            case "refused":
                return f"Nothing ran. Call {call.name} again with the same arguments."
            case "unknown" if is_write(self.tools, call):
                return check_first(self.tools, call)
            case "unknown":
                return f"It only reads, so call {call.name} again with the same arguments."
            case "other":
                return "Deal with the cause before you try again, or tell the user what went wrong."
            case _:
                return ""  # A denial names the next step already.
