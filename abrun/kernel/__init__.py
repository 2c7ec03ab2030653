"""fak: repair, policy, taint, vDSO and quarantine around every tool call. No I/O, no global state."""
