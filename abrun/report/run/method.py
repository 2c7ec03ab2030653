"""What a reader needs to check a run: how it was done, and what it cost."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator

from abrun.models.settings import is_local
from abrun.provenance import Measured, Projected
from abrun.record.results import RunResult
from abrun.report.document import Block, Fold, Paragraph, Table, Verbatim
from abrun.report.numbers import listed, plural, usd
from abrun.report.run import origin
from abrun.report.text import code
from abrun.spending.reservations import SIGNED_COPIES

_PAIRING = {
    "shared": "Within a trial, episodes get the same model replies until they part.",
    "independent": "Each episode samples the model by itself.",
}


def method(result: RunResult) -> list[Block]:
    return [
        *(Paragraph(text, label=term) for term, text in _terms(result)),
        Verbatim(result.command, "To run the experiment again"),
        Verbatim("abrun check RUN", "To check this report against its recordings (RUN is the run's folder)"),
        Fold("Settings, versions and digests", [Table([], list(_facts(result)))]),
    ]


def _terms(result: RunResult) -> Iterator[tuple[str, str]]:
    clean = ", and once more with no fault: that episode is the clean twin" if result.harms else ""
    yield (
        "Trials",
        "An episode is one attempt at the task, and an arm is one way of running the agent. A trial plays the "
        f"task in each arm under {'the faults it tries' if result.scan else 'each fault'}{clean}. A pair is two "
        f"episodes of one trial. {_PAIRING[result.experiment.pairing]}",
    )
    yield "Completion", " ".join(_checks(result))
    yield (
        "Symptoms",
        "An episode has the first of these that applies, beside its twin. Harmed: it repeated a write, made a "
        "destructive call or wrote something else. Misled: its answer was false about a write, or made up a value. "
        "Crashed. Stuck: it looped or waited to the end. Failed: the task is undone, and nothing tells whether the "
        "answer says so. Gave-up: the task is undone, and it said so, which is right under a lasting fault. A "
        "placebo is a fork with no fault and fresh replies, and shows what goes wrong by chance.",
    )
    yield (
        "Turns",
        "A turn is one response of the agent's model, the final answer included. A simulated user's are apart.",
    )
    if result.harms:
        yield (
            "Recovery",
            "Recovery is the ratio of the episodes that completed with the fault to those that did without it. "
            "Retry turns per error are the extra turns over the injected errors, where both completed.",
        )
    if any(side.pass_k for c in (*result.harms, *result.comparisons) for side in c.totals):
        yield "pass^k", "The chance that k tries of one task instance all complete."
    if result.scan:
        yield (
            "Weak spots",
            "An episode broke if it has a symptom that counts against its fault. A cell that broke early is picked "
            "for more tries, and only those confirm it and give its size. Cells with one cause are one finding.",
        )
    yield "Certainty", _certainty(result)


def _checks(result: RunResult) -> Iterator[str]:
    if not origin.is_checked(result):
        yield "There is no check. An episode completed if it answered with no crash and made its clean twin's writes."
        yield "A twin then completes by definition, so a change in completion is measured against placebos."
        return
    if result.experiment.check:
        yield f"An episode completed if this command exited with status 0: {result.experiment.check}"
        return
    yield "An episode completed if the task's own check passed. It can read the tools' end state and the answer."
    for task, about in result.design.about_tasks.items():
        if about.check:
            yield f"That of {task} says: “{about.check}”"


def _certainty(result: RunResult) -> str:
    clustered = any(instances > 1 for instances in result.design.instances.values())
    test = "the paired sign-flip test"
    if result.experiment.until_decided or result.scan:
        test = "a test that holds wherever the run stopped"
    said = f"“Unlikely to be chance” means p < 0.05 in {test}."
    if result.scan:
        return f"{said} It counts each try, so a weak spot is a claim about these task instances."
    return f"{said} The unit is the task instance, so its repeats count as one." if clustered else said


def _facts(result: RunResult) -> Iterator[tuple[str, str]]:
    experiment, design = result.experiment, result.design
    yield "Status", _status(result)
    for model, route in design.routes.items():
        said = f"{origin.model_line(result, model)}; endpoint: {route.endpoint}"
        if price := route.price:
            said += f"; ${price.input:g} in and ${price.output:g} out per million tokens"
        yield "Model", said
    for settings in experiment.models:
        sampling = {"temperature", "max_tokens", "reasoning_effort", "params"}
        if chosen := settings.model_dump(include=sampling, exclude_defaults=True):
            yield "Sampling", _options(settings.name, chosen)
    for model, settled in result.forms.items():
        if forms := {what: form for what, form in settled.items() if what != SIGNED_COPIES}:
            yield "Forms", f"{model}: {', '.join(f'{what} as {form}' for what, form in forms.items())}"
    for task in design.tasks:
        instances, cap = plural(design.instances[task], "instance"), design.about_tasks[task].max_turns
        yield "Task", f"{task}: {instances}; no episode may pass {cap:,} turns"
    for fault in experiment.injectors:
        yield "Fault", _options(fault.name, fault.model_dump(exclude={"name"}, exclude_defaults=True))
    yield "Arms", ", ".join(design.arms)
    most = "at most " if experiment.until_decided or experiment.scan else ""
    yield "Trials", f"{result.trials_done:,} of {most}{result.trials_planned:,}; seed {experiment.seed}"
    yield "Started", result.started
    yield "Versions", ", ".join(f"{name} {version}" for name, version in result.versions.items())
    for name, sha in design.sources.items():
        if sha not in result.versions.values():
            yield f"SHA-256 of {name}", sha
    yield "SHA-256 of transcripts", transcripts_sha(result)


def _options(name: str, options: dict[str, object]) -> str:
    return ", ".join([name, *(f"{key} {value}" for key, value in options.items())])


def judging(result: RunResult) -> str:
    by, judge = "the check" if origin.is_checked(result) else "clean twins", origin.judge(result)
    return (
        f"Judged by {by}{f', with {judge} to read answers' if judge else ', with no judge to read answers'}."
    )


def writes(result: RunResult, most: int) -> str:
    """How often each really ran. Empty if none did."""
    ran = [
        f"{code(tool)} {plural(times, 'time')}" for tool, times in Counter(result.writes_run).most_common()
    ]
    return f"Writes that really ran: {listed(ran, most)}." if ran else ""


def spending(result: RunResult) -> str:
    # The judge's count includes replies that were reused, and so not sent.
    was_sent = result.judge_requests and not result.reused
    judges = f" (the judge's: {result.judge_requests:,})" if was_sent else ""
    said = f"Sent {plural(result.requests, 'request')}{judges}"
    if any(
        route.price or not is_local(label.partition("#")[0]) for label, route in result.design.routes.items()
    ):
        said += f"; cost {usd(result.spent_usd)}"
    if result.unsettled_usd:
        said += f", of which up to {usd(result.unsettled_usd)} is for requests that got no reply and may be billed"
    return f"{said}."


def _status(result: RunResult) -> str:
    provenance = result.provenance
    if isinstance(provenance, Measured):
        return f"MEASURED: {provenance.disclosure}"
    if isinstance(provenance, Projected):
        return f"PROJECTED from {provenance.basis}"
    return f"PENDING on {provenance.blocked_on}"


def transcripts_sha(result: RunResult) -> str:
    """The SHA-256 of each `transcript_sha` in `comparisons`, or else in `harms`, one a line."""
    episodes = (e for c in result.comparisons or result.harms for pair in c.trials for e in pair.episodes)
    return sha_of_shas(episode.transcript_sha for episode in episodes)


def sha_of_shas(shas: Iterable[str]) -> str:
    return hashlib.sha256("".join(f"{sha}\n" for sha in shas).encode()).hexdigest()
