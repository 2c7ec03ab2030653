import json

from hypothesis import given, settings
from hypothesis import strategies as st

from abrun.models.base import Exchange
from abrun.record import cassette
from abrun.record.cassette import Interaction


def interaction(number, text):
    body = json.dumps({"messages": [text]})
    return Interaction(str(number), 0.5, Exchange("openai", "http://127.0.0.1/v1", body, 200, text))


@settings(max_examples=150)
@given(st.lists(st.text(max_size=30), min_size=1, max_size=4), st.integers(0, 900))
def test_a_cassette_torn_anywhere_keeps_every_whole_reply_and_takes_more(tmp_path_factory, texts, lost):
    file = tmp_path_factory.mktemp("tape") / "trial.json"
    ends = []
    for number, text in enumerate(texts):
        cassette.append(file, interaction(number, text))
        assert len(json.loads(file.read_bytes())["interactions"]) == number + 1
        ends.append(file.stat().st_size - len("\n]}\n"))
    kept = max(0, file.stat().st_size - lost)
    file.write_bytes(file.read_bytes()[:kept])
    whole = [text for text, end in zip(texts, ends, strict=True) if end <= kept]
    assert [each.exchange.response_body for each in cassette.recover(file)] == whole
    cassette.append(file, interaction(9, "next"))
    assert [(each.exchange.response_body, each.intact) for each in cassette.read(file)] == [
        (text, True) for text in [*whole, "next"]
    ]
