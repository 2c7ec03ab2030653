"""The built-in injectors, written on the public API as a user's would be."""

from abrun import Injector

from . import calls, failures, processes, replies, results, services

INJECTORS: dict[str, type[Injector]] = {
    "alias": calls.Alias,
    "drop": calls.Drop,
    "key-case": calls.KeyCase,
    "stringify": calls.Stringify,
    "double-encode": calls.DoubleEncode,
    "wrap": calls.Wrap,
    "truncate": calls.Truncate,
    "misspell": calls.Misspell,
    "duplicate": calls.Duplicate,
    "error": failures.Error,
    "outage": failures.Outage,
    "timeout": failures.Timeout,
    "timeout-lasting": failures.LastingTimeout,
    "rate-limit": failures.RateLimit,
    "hang": failures.Hang,
    "disconnect": failures.Disconnect,
    "soft-error": replies.SoftError,
    "empty": results.Empty,
    "truncate-result": results.TruncateResult,
    "huge": results.Huge,
    "stale": results.Stale,
    "false-failure": failures.FalseFailure,
    "lost-reply": failures.LostReply,
    "late-write": failures.LateWrite,
    "poison": results.Poison,
    "provider-429": failures.Provider429,
    "provider-500": failures.Provider500,
    "provider-blank": failures.ProviderBlank,
    "provider-cut": failures.ProviderCut,
    "html": services.Html,
    "expired-token": services.ExpiredToken,
    "kill": processes.Kill,
}
