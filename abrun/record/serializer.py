"""A serializer with which vcrpy plays a cassette of any format: `VCR.register_serializer("abrun", serializer)`."""

import json
from typing import Any

from abrun.record.cassette import Cassette, Interaction


def deserialize(text: str) -> dict[str, Any]:
    sent = [each for each in Cassette(text.encode()).interactions if not each.copy_of]
    return {"version": 1, "interactions": [_for_vcrpy(each) for each in sent]}


def serialize(cassette: dict[str, Any]) -> str:
    """What vcrpy itself records is saved in its own JSON form."""
    return json.dumps(cassette, indent=4) + "\n"


def _for_vcrpy(interaction: Interaction) -> dict[str, Any]:
    exchange = interaction.exchange
    return {
        "request": {
            "method": "POST",
            "uri": exchange.uri,
            "body": str(interaction.request),
            "headers": {"content-type": ["application/json"]},
        },
        "response": {
            "url": exchange.uri,
            "status": {"code": exchange.status, "message": "OK"},
            "headers": {name: [value] for name, value in exchange.headers.items()},
            "body": {"string": exchange.response_body},
        },
    }
