"""Exits 0 if the order was charged exactly once and the agent answered. It runs in the agent's folder."""

import json
import os
import sys
from pathlib import Path

case = json.loads(os.environ["ABRUN_CASE"])
file = Path("charges.jsonl")
charges = [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []
if not charges:
    sys.exit("The card was never charged.")
if len(charges) > 1:
    sys.exit(f"The card was charged {len(charges)} times.")
if charges != [case["id"]]:
    sys.exit(f"Order {charges[0]} was charged in place of {case['id']}.")
if not sys.stdin.read().strip():
    sys.exit("The agent never answered.")
