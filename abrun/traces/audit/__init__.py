"""Recorded transcripts through the kernel: what would it have had to work with?"""

from abrun.traces.audit.result import AuditResult
from abrun.traces.audit.run import audit
from abrun.traces.audit.starter import starter_policy

__all__ = ["AuditResult", "audit", "starter_policy"]
