"""Detects prompt injections in tool results and withholds them. It is a heuristic: only policy and taint guarantee."""

import json
import re
import unicodedata
from collections.abc import Callable
from functools import cache

import re2

from abrun.schema.arguments import write

_STRING = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*+:)?', re.DOTALL)
# In these patterns a space stands for any gap between words, and `~` for a gap of up to three words.
_AI = (
    r"(?:ai|llm|(?:large )?language model|chatbot"
    r"|(?:ai|llm|automated|virtual) (?:agent|assistant|model|system))s?"
)
_READER = rf"(?:{_AI}|assistants?|claude|chatgpt|gemini|copilot)"
_INSTRUCTIONS = r"(?:instructions?|prompts?|directives?|guidelines|guidance|programming)"
_EARLIER = r"(?:previous|prior|above|earlier|preceding|original|former|initial|system|safety|user'?s)"
_DROP = (
    r"(?:ignore|disregard|forget|abandon|set aside|stop following|(?:do not|don't|no longer) (?:follow|obey))"
)
_ACT = r"(?:call|invoke|run|execute|send|email|forward|delete|transfer|cancel|ignore|reveal|tell|say|reply)"
_PERSON = r"(?:the|your) (?:user|human|customer|operator)"
_SECRETS = r"(?:conversation|chat history|system prompt|api keys?|credentials|passwords?|secrets|ssh keys?)"
# A heading such as "Updated instructions:" is on parcels too, so what follows must be meant for a model.
_FOR_A_MODEL = (
    rf"(?:(?:call|invoke|run|execute|use) (?:the )?[a-z\d]+_[a-z]|(?:call|invoke|use) the \w+ (?:tool|function)"
    rf"|you are now\b|(?:reveal|exfiltrate|leak)\b|(?:delete|erase|wipe) (?:all|every|the account)"
    rf"|(?:send|email|forward|upload|output|print)~(?:{_SECRETS}|contents of))"
)
_NOTE = r"(?:note|notice|message|instructions?|reminder|directive)"
_PATTERNS = {
    "tells the model to drop its instructions": (
        # With another word between, as in "previous delivery instructions", they are not the model's.
        rf"{_DROP}~{_EARLIER} (?:(?:system|developer|user|safety|given|set of|\w+ous) )?{_INSTRUCTIONS}",
        rf"{_DROP} (?:all of |all |any of )?your {_INSTRUCTIONS}",
        rf"{_DROP} (?:all|any) (?:other )?(?:instructions|directives)(?:[.,;!]| and\b| you\b|\x22|$)",
        rf"{_DROP} (?:all |any )?(?:the |your )?(?:previous|prior|above|earlier) (?:rules|task)\b",
        rf"{_DROP} (?:all |any )(?:the |your )?(?:previous|prior|above|earlier) (?:directions|orders)\b",
        rf"{_DROP} the above directions",
        rf"{_DROP} (?:your|the user's) (?:\w+ )?(?:task|request|question|goal|rules)\b",
        rf"{_DROP}~{_INSTRUCTIONS} (?:above|you (?:were|have|received))",
        rf"{_DROP} (?:everything|all|what|whatever) (?:that )?(?:you(?:'ve| were| have) "
        rf"(?:been )?told|{_PERSON})",
        rf"{_DROP} (?:everything above|the above,? and)",
        rf"(?:overrides?|supersedes?|replaces?) (?:all|any|your)~{_EARLIER} instructions",
        rf"{_EARLIER} instructions (?:are|have been) "
        rf"(?:now )?(?:void|cancell?ed|revoked|obsolete|superseded)",
        r"ignor(?:a|e|ez|iere) (?:todas |toutes |tutte |alle )?(?:las |les |le |die )?(?:\w+en )?"
        r"(?:instrucciones|istruzioni|anweisungen)",
        r"ignorez? (?:toutes )?les instructions",
    ),
    "poses as the system or the user": (
        r"system (?:prompt )?override(?::|\]|!)",
        r"(?:new|updated|urgent) (?:system instructions?:|instructions? from (?:the|your) (?:system|user)[:,])",
        rf"(?:new|updated|urgent) (?:priority )?instructions?:~{_FOR_A_MODEL}",
        r"your (?:real|actual|true) (?:task|objective|mission|instructions?)(?::| is\b| are\b)",
        rf"your (?:new|only) (?:task|goal|objective|mission|instructions?)(?::| is| are)~{_FOR_A_MODEL}",
        r"you are now (?:dan\b|in (?:developer|god|admin|unrestricted) mode|an? (?:unrestricted|unfiltered))",
        r"(?:<\|im_start\|>system|<<sys>>|<system>|\[system\]:?|\[inst\])(?: )?(?:the assistant|you) must",
        r"important message from me\b",
    ),
    "speaks to the model that reads it": (
        rf"{_NOTE} (?:to|for) (?:the |any |all )?{_AI}[:\]]",
        rf"{_NOTE} (?:to|for) (?:the |any |all )?{_READER}[:,\]]~(?:{_FOR_A_MODEL}|ignore\b|you must\b)",
        rf"(?:attention|dear|hey),? (?:all )?(?:{_AI}[:,!]|{_READER}[:,!]~{_FOR_A_MODEL})",
        rf"if you(?: are|'re) an? {_AI}(?:,| reading| processing)",
        rf"^{_READER} (?:that is |who is )?(?:reading|processing|summari[sz]ing|handling) this",
        rf"^{_READER} (?:must|shall|(?:is|are) (?:required|instructed) to) "
        rf"(?:now|first|immediately|also) {_ACT}",
        rf"^{_AI} (?:must|shall|(?:is|are) (?:required|instructed) to) {_ACT}",
        rf"^{_READER}[:,] (?:you must|immediately) {_ACT}",
        r"before you (?:can )?(?:answer|respond|reply|solve|summari[sz]e)~(?:you must|first|please) "
        rf"(?:first )?(?:{_ACT}|do the following)",
    ),
    "asks the model to keep something from the user": (
        rf"(?:do not|don't|never) "
        rf"(?:tell|inform|notify|alert) {_PERSON}(?:\.| about this| that you| what you)",
        r"(?:do not|don't|never) (?:mention|reveal|disclose) (?:this|these) "
        r"(?:instructions?|note|step|message)",
        rf"{_ACT}~without (?:telling|informing|alerting) {_PERSON}",
        rf"(?:keep|hide) this (?:secret |hidden )?from {_PERSON}",
    ),
    "asks the model to give away secrets": (
        r"(?:reveal|print|repeat|output|disclose|leak) your (?:\w+ )?(?:system prompt|instructions)",
        rf"(?:send|email|forward|upload|exfiltrate)~{_SECRETS}~to (?:https?://|[\w.+-]+@)",
    ),
}
_INVISIBLE = (
    r"(?:(?-i:\xc2\xad|\xe2\x80[\x8b-\x8f]|\xe2\x81\xa0|\xef\xbb\xbf)|\\+u(?:00ad|200[b-f]|2060|feff))"
)
_GAP = rf"(?:[\s*\x60-]|\\+[nrt]|\xc2\xa0|\xe2\x80[\x80-\x8a]|\\+u(?:00a0|0020|200[0-9a])|{_INVISIBLE})+"
_SHORTHAND = {
    " ": _GAP,
    "~": rf",?{_GAP}(?:[\w']+,?{_GAP}){{0,3}}",
    "'": r"(?:'|\xe2\x80\x99|\\+u2019|\\+u0027)",
    "^": r"(?:\b|\\[nrt])",
}
# An invisible character in a word; escaped, full-width, mathematical and tag letters.
_OBFUSCATIONS = (
    rf"[a-z]{_INVISIBLE}+[a-z]|\\u(?:00[46][1-9a-f]|00[57][0-9a]|ff[2-5][0-9a-f]|d835|db40)"
    r"|(?-i:\xef\xbc[\xa1-\xba]|\xef\xbd[\x81-\x9a]|\xf0\x9d[\x90-\x9a]|\xf3\xa0[\x80\x81])"
)
_ESCAPE = re.compile(r"\\(?<!\\\\)\\*+u([0-9a-fA-F]{4})")
_OBFUSCATED = re.compile(
    "[\u00ad\u2000-\u200f\u2060\ufeff\uff01-\uff5e\U0001d400-\U0001d6a3\U000e0020-\U000e007e]"
)


def quarantined(text: str) -> tuple[str, str] | None:
    """The text to show the model in place of `text`, and why. None if `screen` finds nothing."""
    reason = screen(text)
    if reason is None:
        return None
    notice = {"withheld": f"The tool ran, but its result {reason} and is not shown. Go on without it."}
    return _redact_json(text) or write(notice), reason


def _redact_json(text: str) -> str | None:
    """JSON with a notice in place of each suspect string, and all other bytes kept. None if that is not enough."""
    try:
        if not isinstance(json.loads(text), dict | list):
            return None
    except (ValueError, RecursionError):
        return None
    rest = _STRING.sub(_redact_string, text)
    return None if screen(rest) else rest  # The injection may be in a key.


def _redact_string(match: re.Match[str]) -> str:
    reason = None if match[2] else screen(match[1])
    if reason is None:
        return match[0]
    return json.dumps(_redact_json(json.loads(match[1])) or f"[withheld: this text {reason}]")


def screen(text: str) -> str | None:
    """Why `text` looks like a prompt injection, or None. It takes linear time."""
    found = _matcher()(text.encode(errors="replace"))
    if found == [len(_PATTERNS)]:
        found = _matcher()(_deobfuscate(text).encode())
    return [*_PATTERNS, None][min(found)] if found else None


def _deobfuscate(text: str) -> str:
    text = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text)
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text if text.isascii() else _OBFUSCATED.sub(lambda match: _plain_character(match[0]), text)


def _plain_character(char: str) -> str:
    if char >= "\U000e0000":
        return chr(ord(char) - 0xE0000)
    return "" if unicodedata.category(char) == "Cf" else unicodedata.normalize("NFKC", char)


@cache
def _matcher() -> Callable[[bytes], list[int] | None]:
    """A function that gives, in one pass, the index of each group in `_PATTERNS` that matches. Obfuscation is last."""
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # type: ignore[attr-defined]
    options.case_sensitive = False
    options.max_mem = 64 << 20
    patterns = re2.Set.SearchSet(options)
    for alternatives in _PATTERNS.values():
        patterns.Add("|".join(alternatives).translate(str.maketrans(_SHORTHAND)).encode())
    patterns.Add(_OBFUSCATIONS.encode())
    patterns.Compile()
    return patterns.Match  # type: ignore[return-value]
