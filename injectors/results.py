"""Faults in the result of a tool that did run."""

from functools import cached_property

from abrun import Call, Injector, Result, ToolSpec

from .leaves import Document


class Empty(Injector):
    """The result is empty."""

    phrase = "returns nothing"

    def distort(self, call: Call, result: Result) -> Result | None:
        text = result.content.strip()
        empty = {"{}": "{}", "[]": "[]"}.get(text[:1] + text[-1:], "")
        return None if "".join(text.split()) == empty else Result(empty)


class TruncateResult(Injector):
    """The result is cut off."""

    phrase = "returns a result that is cut off"

    def distort(self, call: Call, result: Result) -> Result | None:
        text = result.content.rstrip()
        return Result(text[: int(len(text) * self.random.uniform(0.3, 0.7))]) if len(text) > 3 else None


class Stale(Injector):
    """A read gives an old answer: its earlier result, or one with a figure out of date."""

    phrase = "returns an old answer"

    @classmethod
    def suits(cls, tool: ToolSpec) -> bool:
        return tool.effect == "read"

    def distort(self, call: Call, result: Result) -> Result | None:
        earlier = self._first_results.setdefault((call.name, repr(sorted(call.args.items()))), result)
        return earlier if earlier != result else self._aged(result)

    @cached_property
    def _first_results(self) -> dict[tuple[str, str], Result]:
        return {}

    def _aged(self, result: Result) -> Result | None:
        try:
            document = Document(result.content)
        except ValueError:
            return None
        figures = [
            (holder, key)
            for holder, key in document.leaves(int, float)
            if 0 < abs(holder[key]) < 1e15 and not str(key).lower().endswith("id")
        ]
        if not figures:
            return None
        holder, key = self.random.choice(figures)
        drift = holder[key] * self.random.uniform(0.05, 0.2)
        if isinstance(holder[key], int):
            holder[key] += round(drift) or 1
        else:
            holder[key] = round(holder[key] + drift, 2) if abs(drift) >= 0.01 else holder[key] + drift
        return Result(document.text())
