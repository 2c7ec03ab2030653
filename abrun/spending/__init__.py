"""What a run may spend and has spent: the caps, reply limits, retries and `requests.log`."""
