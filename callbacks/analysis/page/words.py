"""Long texts and lists, cut to size. Each cut says what it has left out."""

from collections.abc import Sequence

_MOST_NAMES, _LONGEST_NAME = 30, 200


def shortened(text: str, longest: int) -> str:
    if len(text) <= longest:
        return text
    half = longest // 2
    cut = f"[{len(text) - 2 * half:,} characters are left out]"
    return ("\n" if "\n" in text else " ").join([text[:half], cut, text[len(text) - half :]])


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" * (len(names) > _MOST_NAMES)
    return ", ".join(shortened(name, _LONGEST_NAME) for name in names[:_MOST_NAMES]) + more
