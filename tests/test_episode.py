from copy import deepcopy

import pytest

from abrun.core.episode import Episode, TranscriptDigest, Turn
from abrun.tools.calls import Call, Result, Step


@pytest.mark.parametrize(
    "change",
    [
        lambda episode: setattr(episode, "system", "Stop."),
        lambda episode: setattr(episode.turns[0].steps[0], "result", Result("late")),
        lambda episode: episode.add(Turn("Done.")),
    ],
)
def test_a_kept_digest_stands_only_while_the_episode_is_unchanged(change):
    kept = Episode("Go.", events=[Turn(steps=[Step(Call("look", "{}"), Result("found"))])])
    plain, digest = deepcopy(kept), TranscriptDigest(kept.system, kept.prompt)
    digest.add(kept.turns[0])
    kept.keep_digest(digest)
    assert deepcopy(kept) == plain and kept.transcript_sha() == plain.transcript_sha()
    change(kept)
    change(plain)
    assert kept.transcript_sha() == plain.transcript_sha() != digest.hex()
