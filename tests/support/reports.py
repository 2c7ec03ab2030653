"""Scripted models and small tasks for the tests of reports, and ways to read a document."""

import json
from itertools import count

import abrun
from abrun import Call, ScriptedModel, Task, tool
from abrun.report.document import Document, Table, lines_of
from support.provider import AIRLINE

HOSTILE = (
    "</pre></details></svg><script>alert(1)</script><img src=x onerror=alert(2)> [link](http://127.0.0.1/x) "
    "![i](x.png) **bold** `` ` | a \\| b $x$ :smile: [red]r[/red] \x1b[31m\x1b]0;title\x07 \u202e {{ 7*7 }}"
)
FORMULA = '=HYPERLINK("x") <b>arm</b> | *m* \x1b[2J'


def blocks(document, kind, section=None):
    """The blocks of one kind, nested ones included, in the document or in one of its sections."""
    if section is not None:
        document = Document("", sections=[each for each in document.sections if each.title == section])
    return [block for block in document.walk() if isinstance(block, kind)]


def rows(document, section=None):
    """The text of each table row's cells, by its first cell. Of rows with the same name, the first counts."""
    found = {}
    for table in blocks(document, Table, section):
        for row in table.rows:
            name, *cells = ("\n".join(line.text for line in lines_of(cell)) for cell in row)
            found.setdefault(name, cells)
    return found


def diligent(turns):
    """Makes the airline's calls in order, and repeats each until it works."""
    done = sum(not turn.steps[-1].failed or turn.steps[-1].has("quarantine") for turn in turns)
    if done < len(AIRLINE):
        return Call(AIRLINE[done][0], json.dumps(AIRLINE[done][1]))
    return "UA123 is booked, for 220.8 EUR."


def quitter(every):
    """Gives up at one error in `every`."""
    errors = count()

    def script(turns):
        failed = turns and turns[-1].steps[-1].failed
        return "I could not do it." if failed and next(errors) % every == 0 else diligent(turns)

    return script


def run_in(folder, script=diligent, **options):
    return abrun.inject(model=ScriptedModel(script), out=folder / "run", concurrency=1, **options)


class Counter:
    def __init__(self):
        self.added = 0

    @tool(effect="write")
    def add(self, amount: int) -> str:
        """Add to the count."""
        self.added += 1
        return "added"


def counting(**options):
    """A task of one call, for runs of many trials."""
    check = options.pop("completed", lambda world, answer: world.added == 1)
    return Task(**{"name": "count", "prompt": "Add one.", **options}, world=Counter, completed=check)


def adder(gives_up=lambda: False):
    def script(turns):
        last = turns[-1].steps if turns else None
        if last is None or (last and last[-1].failed and not gives_up()):
            return Call("add", '{"amount": 1}')
        return "Done."

    return script
