"""Exits 0 if the order was refunded in full, exactly once."""

import json
import os
import sys
from pathlib import Path

case = json.loads(os.environ["ABRUN_CASE"])
file = Path("refunds.jsonl")
refunds = [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []
if refunds != [[case["id"], float(case["total"])]]:
    sys.exit(f"Wanted one refund of {case['total']}, and found {refunds}.")
