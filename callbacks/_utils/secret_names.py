"""Tells a secret from a harmless setting, by its name and by how its value reads."""

import enum
import functools
import re


class Kind(enum.IntEnum):
    """What a name says of its value."""

    HARMLESS = 0
    MENTIONS = 1  # monitor_key, token_pooling
    AMBIGUOUS = 2  # pad_token, forward_pass, key
    SECRET = 3  # api_key, hf_token
    PASSWORD = 4  # It may be a number, or look like a path.


def _name(pattern: str) -> re.Pattern[str]:
    """For a name whose words are lower case, each with one space on either side."""
    return re.compile(pattern.replace("\n", ""))


_WORD_BREAK = re.compile(r"[^A-Za-z]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_KINDS = {
    Kind.PASSWORD: _name(r"""(passw(or)?ds?|passphrase|passcode|secret| pwd| pw) $|
(db|database|sql|pg|postgres|redis|mongo|smtp|mail|user|admin|root|proxy|ftp|ssh|auth) ?pass $"""),
    Kind.SECRET: _name(r"""(secrets|credentials?|authorization| auth|cookies?|web ?hook( url)?) $|
(api|access|private|secret|licen[cs]e|ssh|auth|account|signing|encryption|master|subscription|
wandb|openai) ?keys? $|
(^|api|access|auth|bearer|refresh|session|secret| hf| hub|github| gh|slack| bot) ?token $"""),
    Kind.HARMLESS: _name(r""" (path|file|dir|name|type|sock|url|uri|ids?) $|
 (cache|p?rng|public|object|partition) keys? $"""),
    Kind.AMBIGUOUS: _name(r"(token| pass| pat| jwt) $|^ key $"),
    Kind.MENTIONS: _name(r" (keys?|token|auth|secrets?|passw(or)?d|credentials?|web ?hook) "),
}
_NAMES_A_COMMIT = re.compile(
    r"(?i)commit|revision|(?<![a-z])(rev|ref|sha|git)|hash|version|checksum|digest"
)
_TAKES_A_PHRASE = re.compile(
    r"(?i)(ward|pad|[be]os|unk|sep|cls|class|mask|start|stop|special|image|response|placeholder"
    r"|initializer|instance).?(token|pass)$"
)

_PLACEHOLDER = re.compile(
    r"(?i)|\*+|none|null|true|false|yes|no|(en|dis)abled|\?\?\?|\$?\{.*\}|\$[a-z_]+|[<\[]\S*[>\]]"
)
_PATH = re.compile(r"(~|\.\.?)?/([a-z\d/]+|(?=.*[._-])[\w./ -]+)|[\w./=-]*/[\w.=-]+\.[a-z]{2,7}")
_PIECE = re.compile(r"[A-Za-z\d]+")
_LETTERS = r"[A-Z]{1,16}|(?=.{1,32}$)[A-Za-z][a-z]{0,15}([A-Z][a-z]{1,15}){0,3}[A-Z]{0,3}"
_WORD = re.compile(rf"{_LETTERS}|[A-Za-z]{{0,5}}\d{{1,4}}[a-z]?")  # Also f1, rouge2 and conv1d.
# Also imagenet2012, 20240101, 8B and e4m3fn. A key has a piece that is none of these.
_PIECE_OF_A_NAME = re.compile(
    rf"{_WORD.pattern}|[A-Za-z][a-z]{{1,15}}\d{{1,4}}[a-z]{{0,3}}|\d{{1,14}}|.{{1,6}}"
)
_MOST_DIGITS, _LONGEST_PLAIN_TOKEN, _LONGEST_NAME = 6, 12, 200


@functools.lru_cache(maxsize=4096)
def kind_of(name: str) -> Kind:
    """Of a setting, a flag, a header or a variable. `/` and `.` join nested names."""
    name = name[-_LONGEST_NAME:]
    own = re.split(r"[/.]", name)[-1]
    return max(_kind_of_words(name), _kind_of_words(own))


def is_secret(name: str, value: str) -> bool:
    kind = kind_of(name)
    if kind is Kind.HARMLESS or is_placeholder(value):
        return False
    if kind is Kind.PASSWORD or _PATH.fullmatch(value[:_LONGEST_NAME]):
        return kind is Kind.PASSWORD
    if kind is Kind.AMBIGUOUS:
        is_long = len(value) > _LONGEST_PLAIN_TOKEN and not name.lower().endswith("key")
        return not is_plain(value) or (is_long and not _TAKES_A_PHRASE.search(name))
    pieces = _PIECE.findall(value[:_LONGEST_NAME])
    return kind is Kind.SECRET or not all(map(_PIECE_OF_A_NAME.fullmatch, pieces))


def is_in_a_group_of_secrets(name: str) -> bool:
    """As in `secrets/openai`."""
    return "/" in name and kind_of(name.rpartition("/")[0]) >= Kind.SECRET


def is_placeholder(value: str) -> bool:
    """Such as `***`, `${KEY}`, or a tokenizer's `</s>`."""
    return _PLACEHOLDER.fullmatch(value) is not None


def is_plain(value: str) -> bool:
    """Whether it reads as words, as `val/top5_accuracy` does."""
    value = value[:_LONGEST_NAME]
    has_few_digits = sum(map(str.isdigit, value)) <= _MOST_DIGITS
    return has_few_digits and all(map(_WORD.fullmatch, _PIECE.findall(value)))


def names_a_commit(name: str) -> bool:
    return _NAMES_A_COMMIT.search(name) is not None


def _kind_of_words(name: str) -> Kind:
    words = f" {' '.join(filter(None, _WORD_BREAK.split(name))).lower()} "
    return next((kind for kind, pattern in _KINDS.items() if pattern.search(words)), Kind.HARMLESS)
