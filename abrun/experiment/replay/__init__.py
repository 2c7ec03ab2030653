"""Running a recorded experiment again, offline."""

from abrun.experiment.replay.bare import verify
from abrun.experiment.replay.header import edited_figures
from abrun.experiment.replay.with_task import rerun

__all__ = ["edited_figures", "rerun", "verify"]
