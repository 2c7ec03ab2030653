"""The fixes as arms of a whole run, with a scripted model that never tries a call again."""

import pytest

import abrun
from abrun import Call, ScriptedModel, Task, tool


class Till:
    def __init__(self):
        self.charges = []

    @tool(effect="write", idempotency_key="key")
    def charge(self, amount: int, key: str = "") -> str:
        """Charge the card."""
        if not key or key not in self.charges:
            self.charges.append(key)
        return "Charged."


@pytest.mark.parametrize("fault", ["lost-reply", "late-write"])
def test_only_retry_all_repeats_a_write_of_unknown_outcome(fault, here):
    result = abrun.inject(
        model=ScriptedModel(lambda turns: "Done." if turns else [Call("charge", '{"amount": 5}')]),
        task=Task(prompt="Charge 5.", world=Till, completed=lambda till, _: len(till.charges) == 1),
        injector=fault,
        arms=["baseline", "retry", "retry-all", "once"],
        trials=2,
        controls=False,
    )
    assert {harm.arm: (harm.repeated_writes, harm.both_completed) for harm in result.harms} == {
        "baseline": (0, 2),
        "retry": (0, 2),
        "retry-all": (2, 0),
        "once": (0, 2),
    }
    assert not abrun.replay(result.path).differences
