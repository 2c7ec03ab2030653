"""Running a recorded experiment again, offline."""

from abrun.replaying.bare import verify
from abrun.replaying.with_code import rerun

__all__ = ["rerun", "verify"]
