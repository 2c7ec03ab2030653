"""Running a recorded experiment again, offline."""

from abrun.replaying.bare import verify
from abrun.replaying.figures import edited_figures, recount
from abrun.replaying.with_code import rerun

__all__ = ["edited_figures", "recount", "rerun", "verify"]
