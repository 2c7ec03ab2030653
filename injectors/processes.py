"""Faults that strike the program itself."""

from abrun import Call, Result

from .failures import OnWrite


class Kill(OnWrite):
    """The program is killed just after a write, and started again in the same folder."""

    phrase = "goes through just before the program is killed"
    needs = "program"

    def distort(self, call: Call, result: Result) -> Result:
        # The program never reads this: its player kills it when it sees the mark.
        return Result.error("The program was killed before it got the result.").marked("kill")

    def truth(self, call: Call, result: Result | None) -> str:
        return f"the call went through, and the program was then restarted: {super().truth(call, result)}"
