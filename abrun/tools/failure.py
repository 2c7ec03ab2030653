"""The one test of whether a tool's result is an error, for tasks, the wire and logs alike."""

import re

import orjson
import re2

_HEAD = 300
_NOTHING = r"""(?:null|None|false|False|""|''|0|\[\]|\{\})"""
# Most formats have no error flag, so each framework words its own.
_FAILURE = re.compile(
    rf"""\s*(?:Call\ id:\ \S+\s+)?
    (?: (?:\w*(?:Error|Exception)|error|ERROR)(?:\s*[:(\[!]|\ -|\s*$|\ (?:\d|(?:code|executing|calling|invoking
        |running|occurred|while|when|in|from|during)\b))
    | <(?:tool_use_)?error> | Traceback\ \(most | An\ error\ occurred | Unknown\ tool | Tool\ \S+\ not\ found
    | MCP\ error | Script\ failed | <returncode>-?[1-9] | apply_patch\ verification\ failed
    | failed\ (?:to\ parse\ function\ arguments|in\ sandbox) | Your\ proposed\ edit\ has\ introduced
    | (?:(?:Chunk\ ID|Wall\ time):.*\n)*(?:Process\ exited\ with\ code|Exit\ code:?)\ -?[1-9]
    | \{{[^{{\[]*?(?<!\\)["'] (?: error["']\s*:\s*+(?!{_NOTHING}) | (?:ok|success)["']\s*:\s*[Ff]alse
        | is_?[Ee]rror["']\s*:\s*[Tt]rue | status["']\s*:\s*["']error["'] ) )""",
    re.VERBOSE,
)
_CODEX_EXIT = re.compile(r'"metadata":\s*\{"exit_code":\s*(-?\d+)')
_RETRY_PROMPT = "Fix the errors and try again."
_SOME_ERROR = re.compile(rf"error(?!s?[\"']\s*:\s*{_NOTHING.lower()})")
# Every result of a log passes through this, and a set of re2's takes a tenth of `re`'s time.
_TROUBLE = re2.Set.SearchSet()
_TROUBLE.Add(
    r"exception|traceback|fail|invalid|denied|not found|no such"
    r"|timed? ?out|unavailable|unable|could not|cannot|can't|try again|rate limit|too many requests|sorry|oops"
    r"|went wrong|did(?: not|n't) work|couldn't|refused|forbidden|unauthori[sz]ed|bad (?:request|gateway)"
    r"|(?:http|status|code)\W{0,4}[45]\d\d\b|exit_code\W{1,3}[1-9]"
)
_TROUBLE.Compile()
# A bare number may be an order's or a price, so a status needs a word that says it is one.
STATUS = r"\b(?:http(?:/[\d.]+)?|status|status_?code|code|error|httperror|failed)\W{1,5}"
_NO_ANSWER = re.compile(
    r"timed?[ _-]?out|deadline[ _]?exceeded|bad gateway|internal (?:server )?error|interrupted|broken ?pipe"
    r"|connection ?(?:was )?(?:reset|aborted|closed|lost|dropped|termination)|disconnect|econnreset|hang up"
    r"|socket closed|stream removed|partial|\bbut\b"
    rf"|no (?:response|reply)|reset before headers|(?:{STATUS}|^)50[024]\b",
    re.IGNORECASE,
)
_URL = re.compile(r"https?://\S+")


def may_have_run(tool: str, error: str) -> bool:
    """Whether an error's message leaves open that the call went through, as a timeout's does."""
    return _NO_ANSWER.search(without_names(tool, error)) is not None


def without_names(tool: str, error: str) -> str:
    """`error` without URLs and the tool's name, whose words (set_timeout, /rate-limits) would pass for a cause."""
    return re.sub(rf"\b{re.escape(tool)}\b", "", _URL.sub("", error)).strip()


def is_failure(text: str, flag: bool | None = None) -> bool | None:
    """None means "can't tell": the text hints at trouble, in no form that is known to be an error's.

    `flag` is what the client said, in a format that lets it. It settles the question.
    """
    if flag is not None:
        return flag
    head = text[:_HEAD].lstrip()
    if _FAILURE.match(head) or text.endswith(_RETRY_PROMPT) or (head[:1] == "{" and _object_fails(text)):
        return True
    if head.startswith('{"output"') and (code := _CODEX_EXIT.search(text[-200:])):
        return code[1] != "0"
    # Indented JSON says nothing on its first line, and nor does Codex's report on a script.
    opening = head if head.startswith(("{", "[", "Script completed")) else head.partition("\n")[0]
    opening = opening.lower()
    return None if _TROUBLE.Match(opening.encode(errors="replace")) or _SOME_ERROR.search(opening) else False


def _object_fails(text: str) -> bool:
    """By its top level alone, since an error further in is one that the tool reports on."""
    if not ('rror"' in text or '"ok"' in text or '"success"' in text):
        return False
    try:
        found = orjson.loads(text)
    except orjson.JSONDecodeError:
        return False
    return bool(
        found.get("error")
        or found.get("status") == "error"
        or any(found.get(key) is False for key in ("ok", "success"))
        or any(found.get(key) is True for key in ("is_error", "isError"))
    )
