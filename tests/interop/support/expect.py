"""Assertions whose failures say what differs, briefly even for long lists and large bodies."""

from collections import Counter
from collections.abc import Iterable


def brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 400 else f"{text[:400]}... ({len(text)} characters)"


def expect_equal(seen: object, expected: object, what: str) -> None:
    if seen != expected:
        raise AssertionError(f"{what}: expected {brief(expected)}, saw {brief(seen)}")


def expect_same_items(seen: Iterable[object], expected: Iterable[object], what: str) -> None:
    """In any order, but each as often as expected."""
    have, want = Counter(seen), Counter(expected)
    if have != want:
        missing, surplus = list((want - have).elements()), list((have - want).elements())
        raise AssertionError(
            f"{what}: {len(missing)} missing {brief(missing)}, {len(surplus)} surplus {brief(surplus)}"
        )
