"""One pair side by side in the terminal."""

from abrun.record.results import RESULT_SCHEMA
from abrun.record.store import RunFolder
from abrun.report.document import Block, Document, Notice, Paragraph
from abrun.report.render.terminal import print_document
from abrun.report.run import origin
from abrun.report.run.choice import Wanted, is_alone, is_extra, pick
from abrun.report.run.recount import recount
from abrun.report.run.transcript import EpisodeColumn, Room, as_blocks, side_by_side
from abrun.report.run.views import sets_trials_aside

ROOM = Room(characters=400, lines=40, turns=40)


def print_pair(folder: RunFolder, wanted: Wanted, *, full: bool) -> None:
    stored = folder.result()
    # Counting again is slow, and needed only where result.json lacks some pairs, or their symptoms.
    whole = (stored.state, stored.recorded_as) == ("finished", RESULT_SCHEMA) and origin.contrasts(stored)
    again = not whole or sets_trials_aside(stored) or is_extra(wanted) or is_alone(stored, wanted)
    result, trials = recount(folder, stored)[:2] if again else (stored, [])
    choice = pick(result, wanted, trials)
    record = folder.trial(choice.record)
    sides = side_by_side(
        [
            EpisodeColumn(result.design, record, episode, Room() if full else ROOM)
            for episode in choice.episodes
        ]
    )
    blocks: list[Block] = [
        Notice(f"{origin.source_label(result)}.", "warn" if origin.is_scripted(result) else "plain")
    ]
    blocks += as_blocks(choice.names, sides, brief=not full)
    if not full:
        has_twin = result.harms and len(result.design.arms) > 1 and "clean twin" not in choice.names
        twin = " --twin shows the clean twin," if has_twin else ""
        blocks.append(Paragraph(f"--trial picks another pair,{twin} and --full cuts nothing.", "aside"))
    print_document(Document(choice.title, f"Model: {origin.model_line(result, choice.model)}", blocks))
