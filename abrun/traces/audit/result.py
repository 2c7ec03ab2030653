"""What an audit found. A figure that the logs can't give is None, never 0."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from abrun.provenance import Provenance
from abrun.tools.spec import Effect


def _encodable(text: object) -> object:
    """Logs and file names can hold half a surrogate pair, which no UTF-8 output can."""
    return text.encode(errors="backslashreplace").decode() if isinstance(text, str) else text


Text = Annotated[str, BeforeValidator(_encodable)]


class Counts(BaseModel):
    calls: int = 0
    unanswered_calls: int = 0
    """The log holds no result for them."""
    errors: int | None = 0
    """Those that are known. None where none is, and some results are unclear."""
    unclear_results: int = 0
    """With no error flag, and a text that doesn't settle whether the call failed."""
    recovered_errors: int = 0
    """The same tool succeeded in a later turn."""
    recovery_turns: int = 0
    """Turns from each of those errors to that success, summed."""
    repeated_failed_writes: int = 0
    recovered_writes: int = 0
    """Those of them that succeeded this time."""
    wasted_calls: int = 0
    """Calls that failed, were invalid or repeated a read."""
    checked_calls: int = 0
    """Calls whose validity is known: from a schema, or because the log records its own check."""
    invalid_calls: int | None = 0
    repairable_calls: int | None = 0
    repeated_reads: int = 0
    repeats_within_turn: int = 0
    repeats_across_turns: int = 0
    stale_repeats: int = 0
    pure_calls: int = 0
    cache_hits: int = 0
    """Calls that the kernel, under this policy, answered from its cache."""
    stale_cache_hits: int = 0
    denied_calls: int = 0
    withheld_results: int = 0
    addressable_repairs: int = 0
    addressable_repeats: int = 0
    addressable_pure: int = 0
    addressable_calls: int = 0
    """The sum of these three. No call is in two of them."""


class AuditTotals(Counts):
    episodes: int = 0
    turns: int


class ToolCounts(Counts):
    name: Text
    effect: Effect
    stable: bool
    untrusted: bool
    egress: bool
    declared: bool


class Share(BaseModel):
    """Of all calls, with a 95% interval that is clustered by episode."""

    share: float = 0
    low: float
    high: float


class Tokens(BaseModel):
    turns: int
    """The turns for which the log has usage. The other figures cover only these."""
    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int
    cache_write_tokens: int


class Cost(BaseModel):
    usd: float
    turns: int
    """The turns that have a price. `usd` covers only these."""
    listed_turns: int
    """Those of them that are priced from litellm's table, since the log gives no cost."""


class Finding(BaseModel):
    turn: int
    tool: Text
    what: Text
    arguments: Text
    result: Text
    """Both are cut short."""


class WorstEpisode(BaseModel):
    file: Text
    position: Text
    turns: int
    calls: int
    wasted_calls: int
    findings: list[Finding]
    """The first few."""


class EpisodeSource(BaseModel):
    """Episodes that were read in one way."""

    format: Text
    preset: Text | None
    schemas: Text | None
    """`log`, or the file that they came from."""
    episodes: int


class Skipped(BaseModel):
    reason: Text
    count: int
    places: list[Text]


class AuditResult(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    format: Literal["abrun.audit/1"] = Field("abrun.audit/1", alias="schema")
    provenance: dict[str, Provenance]
    paths: list[Text]
    policy: Text | None
    sources: list[EpisodeSource]
    models: list[Text]
    totals: AuditTotals
    addressable: Share | None
    """Its high end takes in the undecided calls. None where none was found but the logs may hide some."""
    undecided_calls: int = 0
    """Other calls that may be addressable: possible repeats, and calls with no schema that didn't succeed."""
    possible_repeats: int = 0
    """Calls that would be repeated reads if the undeclared tools were reads."""
    repeated_read_share: Share | None
    recovery: dict[int, int]
    """How many errors were put right after each number of turns."""
    tokens: Tokens | None
    cost: Cost | None
    addressable_turns: int | None = None
    """The turns in which every call was addressable."""
    addressable_tokens: Tokens | None
    addressable_cost: Cost | None
    """These two are of those turns, as far as the log has their usage."""
    tools: list[ToolCounts]
    undeclared_tools: list[Text]
    worst_episodes: list[WorstEpisode]
    skipped: list[Skipped]
    files_left_out: dict[Text, Text] = {}
    """Files that may be logs and gave no episode, each with the reason."""

    @model_validator(mode="after")
    def _derive(self) -> Self:
        """Fills in the figures that follow from others, for `abrun check` too."""
        totals = self.totals
        for tool in self.tools:
            tool.addressable_calls = (
                tool.addressable_repairs + tool.addressable_repeats + tool.addressable_pure
            )
        for name in Counts.model_fields:
            if getattr(totals, name) is not None:
                setattr(totals, name, sum(getattr(tool, name) or 0 for tool in self.tools))
        totals.episodes = sum(source.episodes for source in self.sources)
        if self.addressable:
            self.addressable.share = totals.addressable_calls / max(totals.calls, 1)
        if self.repeated_read_share:
            self.repeated_read_share.share = totals.repeated_reads / max(totals.calls, 1)
        return self

    @property
    def problems(self) -> list[str]:
        """Why this result can't be trusted; empty when it can."""
        shares = {"addressable": self.addressable, "repeated_read_share": self.repeated_read_share}
        return [
            f"{name} lies outside its own interval."
            for name, found in shares.items()
            if found and not found.low <= found.share <= found.high
        ] + [
            f"{key} is a ceiling, so it is PROJECTED, not {entry.status}."
            for key in ("addressable_tokens", "addressable_cost")
            if (entry := self.provenance.get(key)) and entry.status != "PROJECTED"
        ]
