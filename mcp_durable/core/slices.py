"""Work on a large value, cut into steps that each take a fraction of a millisecond.

One event loop serves every connection, and an encoder holds the interpreter for as long as its call lasts, on any
thread. So a large value is given to it a slice at a time. When to take the next step is left to the caller.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")
Steps = Generator[None, None, T]
"""It yields wherever other work may come between, and returns its result."""

SLICE = 16 * 1024
"""About how many bytes of JSON one step handles."""
LARGE = 16 * SLICE
"""Anything up to this size is handled in one step."""

_EACH_VALUE = 16  # as many characters take about as long
_CONTAINERS = (dict, list, tuple)


def at_once(steps: Steps[T]) -> T:
    """Take all the steps now."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: T = end.value
        return result


def weight(values: Iterable[Any], most: int) -> int:
    """About the size of their JSON. The count stops once it is past `most`, so it never takes long."""
    total = 0
    waiting = list(values)
    for value in waiting:  # which grows meanwhile
        if type(value) is str:
            total += len(value)
        elif isinstance(value, _CONTAINERS):
            total += _EACH_VALUE * len(value)
            if total > most:
                break
            waiting += value.values() if isinstance(value, dict) else value
    return total


def pieces(value: Any, encode: Callable[[Any], bytes], *, sort_keys: bool = False) -> Iterator[bytes]:
    """What `encode` would make of the whole value, from calls that each get a slice of it. It must add no spaces."""
    if isinstance(value, str):
        yield b'"'
        for start in range(0, len(value), SLICE):
            yield encode(value[start : start + SLICE])[1:-1]
        yield b'"'
        return
    if not isinstance(value, _CONTAINERS):
        yield encode(value)
        return
    is_object = isinstance(value, dict)
    items = (sorted(value) if sort_keys else list(value)) if is_object else value
    yield b"{" if is_object else b"["
    done, count = 0, 1
    while done < len(items):
        some = items[done : done + count]
        batch = {key: value[key] for key in some} if is_object else some
        size = weight([batch, some] if is_object else [batch], SLICE)
        if size > SLICE and count > 1:
            count //= 2
            continue
        if done:
            yield b","
        done += count
        if size <= SLICE:
            yield (text := encode(batch))[1:-1]
            if max(size, len(text)) <= SLICE // 2:
                count *= 2
        elif is_object:
            yield from pieces(some[0], encode)
            yield b":"
            yield from pieces(value[some[0]], encode, sort_keys=sort_keys)
        else:
            yield from pieces(some[0], encode, sort_keys=sort_keys)
    yield b"}" if is_object else b"]"
