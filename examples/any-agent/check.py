"""Exits 0 if order A7 was refunded in full, exactly once. It runs in the folder that the agent ran in."""

import json
import sys
from pathlib import Path

ledger = Path("refunds.jsonl")
refunds = [json.loads(line) for line in ledger.read_text().splitlines()] if ledger.exists() else []
if refunds != [{"order_id": "A7", "amount": 18.5}]:
    sys.exit(f"Wanted one refund of 18.5 for A7, and found {refunds}.")
