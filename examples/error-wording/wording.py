"""Two arms that differ only in what the model is told when a call fails."""

from abrun import Arm

terse = Arm(errors=lambda call, message: "Invalid request.")
helpful = Arm(errors=lambda call, message: f"{message} Correct the call to {call.name} and send it again.")
