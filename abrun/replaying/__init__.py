"""Running a recorded experiment again, offline."""

from abrun.replaying.bare import verify
from abrun.replaying.header import edited_figures
from abrun.replaying.with_task import rerun

__all__ = ["edited_figures", "rerun", "verify"]
