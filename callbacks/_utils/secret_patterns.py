"""Finds secrets in running text: in URLs, headers and assignments, and keys by their form."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .secret_names import Kind, is_placeholder, is_plain, is_secret, kind_of, names_a_commit

# One search holds the GIL, and so the training thread. A match may reach into the next window.
_WINDOW, _OVERLAP = 8_192, 8_192

_URL_END = r"""\s"'<>\\"""
_LOGIN = re.compile(
    rf"://([^{_URL_END}/:]{{0,256}}:(?!\d+[/,])[^\s\"']{{1,2048}}?|[^{_URL_END}/:@]{{1,256}})"
    rf"@(?![^{_URL_END}/@,;]*@)"
)
_CURL_LOGIN = re.compile(r"""curl [^\n]{0,256}?(?:-u|--user) ["']?([^\s:"']{1,256}:[^\s"']+)""")
_QUERY = re.compile(rf"[?&]([\w.-]{{1,64}})=([^{_URL_END}&,;)]+)")
_WEBHOOK = re.compile(
    r"(?:hooks\.slack\.com/|/api/(?:v\d+/)?webhooks/|webhook\.office\.com/"
    r"|/services/(?=T[A-Z\d]+/B[A-Z\d]+/)|/bot\d{6,12}:(?=[\w-]{30}))([\w/@-]+)"
)
# Each service's prefix, and what follows it.
_FORMS = {
    "hf_": r"[A-Za-z\d]{18,}",  # Hugging Face
    "wandb_v1_": r"[\w-]{12,}",
    "sk-": r"[\w-]{12,}",  # OpenAI and Anthropic
    **dict.fromkeys(("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"), r"\w{12,}"),
    "gsk_": r"[A-Za-z\d]{20,}",  # Groq
    "glpat-": r"[\w-]{12,}",  # GitLab
    "xox": r"[a-z][.-][\w.-]{10,}",  # Slack
    "xapp-": r"\d-[\w-]{10,}",
    **dict.fromkeys(("AKIA", "ASIA"), r"[A-Z\d]{12,}"),  # AWS
    "AIza": r"[\w-]{30,}",  # Google
    "ya29.": r"[\w.-]{20,}",
    "dapi": r"[a-f\d]{32}",  # Databricks
    "pypi-AgE": r"[\w-]{20,}",
    "eyJ": r"[\w-]{8,512}\.eyJ[\w-]{4,}\.[\w-]*",  # A JSON web token
}
_FORM = re.compile(
    # It may follow a colour's escape code, a newline in a repr, or a URL's %3D.
    r"(?:(?<![A-Za-z\d])|(?<=\dm|\\n|3D))(?:"
    + "|".join(re.escape(prefix) + rest for prefix, rest in _FORMS.items())
    + ")"
)
_PHRASE = re.compile(r"sk([-_][^-_]+){3,}|hf_([A-Z][a-z]+){3,}[A-Z]*")  # hf_BertForMaskedLM
_PRIVATE_KEY = re.compile(
    r"PRIVATE KEY[A-Z ]*-----(?:\s|\\n)*((?:[\w+/=]{16,}(?:\s|\\[rn])*)+[\w+/=]*)"
)
_COOKIE = re.compile(r"""(?i)cookie\\?["']?\s?[:=]\s?\\?["']?([\w.-]+=[^\r\n"'\\]+)""")
_SCHEME = re.compile(
    r"""(?i)(authorization\W{1,6})?\b(?:bearer|basic|token|key|password)"""
    r"""(?: is)? ["']?([\w.~+/=-]+)"""
)
# The value is looked at and not consumed, since it may hold a further assignment.
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{1,80})(?=(?P<sign>\\?["']?\ ?[=:]\ {0,8}|\\?["'],\ ?|\ {1,8})"""
    r"""(?:b?\\?(?P<quote>["'])(?![\s,:])(?P<quoted>.{1,2048}?)\\?(?P=quote)"""
    r"""|(?P<bare>[^\s"'\\=][^\s"'\\]{0,2047})))"""
)
_END_OF_A_BARE_VALUE = re.compile(r"[,;&][\w.-]+=.*|[.,;:)\]}`]+$")
# A traceback shows lines of source, such as `login(token=args.hf_token)`.
_CODE = re.compile(
    r"(?i)[a-z_][\w.]*[(\[].*|[a-z_.]*(key|token|secret|password|pwd|auth)|[bfr]|[(\[{].*"
)
_PROSE = re.compile(r"is|to|or|and|was|must|with|for|in|not|if|the|flag|option|argument|--.*")
_RANDOM = re.compile(r"(?=[A-Za-z]{0,64}\d)(?=\d{0,64}[A-Za-z])[A-Za-z\d]{12}")
_FRACTION = re.compile(r"-?\d*\.\d+(e[+-]?\d+)?|nan|-?inf")


class Found(NamedTuple):
    """A stretch of the text to hide, and the secrets in it that may also turn up alone."""

    start: int
    end: int
    secrets: tuple[str, ...]


def secrets_in(text: str) -> Iterator[Found]:
    for start in range(0, len(text), _WINDOW):
        end = start + _WINDOW + _OVERLAP
        lowered = text[start:end].lower()
        for hints, pattern, judge in _RULES if _ANY_HINT.search(lowered) else ():
            if any(hint in lowered for hint in hints):
                for match in pattern.finditer(text, start, end):
                    if match.start() >= start + _WINDOW:
                        break
                    if found := judge(match):
                        yield found


def _whole(match: re.Match[str], group: int = 1) -> Found:
    return Found(*match.span(group), (match[group],))


def _form(match: re.Match[str]) -> Found | None:
    is_phrase = _PHRASE.fullmatch(match[0]) and is_plain(match[0])
    return None if is_phrase else _whole(match, 0)


def _login(match: re.Match[str]) -> Found | None:
    """A name alone stays, as in `ssh://git@host`. Some services take a token in its place."""
    user, _, password = match[1].partition(":")
    secrets = (password,) * (not is_placeholder(password)) + (user,) * _looks_random(user)
    return Found(*match.span(1), secrets) if secrets else None


def _query(match: re.Match[str]) -> Found | None:
    name, value = match.groups()
    is_signature = name.lower().endswith(("sig", "signature")) and not is_placeholder(value)
    is_opaque = _looks_random(value) and not names_a_commit(name)
    return _whole(match, 2) if is_signature or is_opaque else None


def _private_key(match: re.Match[str]) -> Found:
    return Found(*match.span(1), tuple(re.findall(r"[\w+/=]{16,}", match[1].replace("\\n", " "))))


def _cookie(match: re.Match[str]) -> Found:
    return Found(*match.span(1), parts_of(match[1]))


def _scheme(match: re.Match[str]) -> Found | None:
    value = match[2].rstrip(".")
    is_bearers = match[0].lower().startswith("bearer") and not is_plain(value)
    is_named = match[1] or is_bearers or (_looks_random(value) and "/" not in value)
    return Found(match.start(2), match.start(2) + len(value), parts_of(value)) if is_named else None


def _assignment(match: re.Match[str]) -> Found | None:
    name, sign = match["name"], match["sign"].strip("\\\"' ")
    is_flag = name.startswith("--")
    if not (is_flag or sign in ("=", ":")) or (kind := kind_of(name)) is Kind.HARMLESS:
        return None
    group = "quoted" if match["quote"] else "bare"
    value = match["quoted"] or _END_OF_A_BARE_VALUE.sub("", match["bare"])
    if kind is Kind.MENTIONS or (kind is Kind.AMBIGUOUS and group == "bare" and not is_flag):
        is_hidden = _looks_random(value) and not name.endswith("Error")
    elif group == "quoted":
        is_hidden = True
    elif is_flag:
        is_hidden = sign == "=" or not _PROSE.fullmatch(value)
    elif _FRACTION.fullmatch(value) or (value.isdigit() and kind is not Kind.PASSWORD):
        is_hidden = False
    elif sign == "=":
        is_hidden = not _CODE.fullmatch(value)
    else:  # A line of YAML, but not "Bad password: try again".
        before, after = match.string[max(match.start() - 1, 0) : match.start()], match.end(group)
        is_a_line = before in "\n " and match.string[after : after + 1] in "\n"
        is_hidden = not _CODE.fullmatch(value) and (is_a_line or not is_plain(value))
    if not (is_hidden and is_secret(name, value)):
        return None
    return Found(match.start(group), match.start(group) + len(value), parts_of(value))


def parts_of(value: str) -> tuple[str, ...]:
    """The value, and what follows a scheme or a cookie's name. Plain words could be anything."""
    parts = (value, *re.findall(r"[ =:]([^\s=;:]+)", value))
    return tuple(part for part in parts if not is_plain(part))


def _looks_random(value: str) -> bool:
    return _RANDOM.search(value) is not None and not is_plain(value)


_NAME_HINTS = ("key", "token", "secret", "pass", "pw", "auth", "credential", "cookie", "hook")
# A pattern is tried only where one of its hints is, since nearly all text has none.
_RULES: tuple[tuple[tuple[str, ...], re.Pattern[str], Callable[[re.Match[str]], Found | None]], ...]
_RULES = (
    (("://",), _LOGIN, _login),
    (("curl ",), _CURL_LOGIN, _login),
    (("?", "&sig"), _QUERY, _query),
    (("hook", "/services/", "/bot"), _WEBHOOK, _whole),
    (tuple(map(str.lower, _FORMS)), _FORM, _form),
    (("private key",), _PRIVATE_KEY, _private_key),
    (("cookie",), _COOKIE, _cookie),
    (("bearer ", "basic ", "token ", "key ", "password "), _SCHEME, _scheme),
    (_NAME_HINTS, _ASSIGNMENT, _assignment),
)
_ANY_HINT = re.compile("|".join(re.escape(hint) for hints, _, _ in _RULES for hint in hints))
