"""Finding each of the reference's tensors among a candidate's, whatever their order or names."""

import difflib
import functools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

# Comparing each name with each takes long beyond this many pairs.
_MOST_PAIRS = 400


@dataclass(frozen=True)
class Entry:
    name: str
    """Empty for a tensor that was made while the model was built, and not kept."""
    shape: tuple[int, ...]
    sample: tuple[float, ...]
    """A few of its values, when built under the seed that both sides share."""
    is_literal: bool = False
    """Only its name can match it: it was never declared as a weight, or is a tied one's alias."""


@dataclass(frozen=True)
class Match:
    name: str
    sure: bool


Free = dict[int, Entry]
Pairs = Iterator[tuple[int, Match]]


def match(reference: list[Entry], candidate: list[Entry], by_value: bool) -> dict[int, Match]:
    """For indices into `candidate`, the reference's tensor that belongs there.

    Names come first: layers of one shape that are made in another order have each other's values.
    """
    found: dict[int, Match] = {}
    for rule in (_same_name, _same_ending, *([_same_values] if by_value else []), _same_shape):
        taken = {each.name for each in found.values()}
        free = {index: entry for index, entry in enumerate(candidate) if index not in found}
        wanted = [each for each in reference if rule is _same_name or not each.is_literal]
        found.update(rule([entry for entry in wanted if entry.name not in taken], free))
    return found


def squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def _same_name(wanted: list[Entry], free: Free) -> Pairs:
    return _by_key(wanted, free, lambda entry: (entry.name, entry.shape))


def _same_ending(wanted: list[Entry], free: Free) -> Pairs:
    """`impl.conv.weight` and `conv_weight` both stand for `conv.weight`."""
    whole, endings = defaultdict(list), defaultdict(list)
    for index, entry in free.items():
        words = _words(entry.name)
        whole[entry.shape, words].append(index)
        for start in range(1, len(words)):
            endings[entry.shape, words[start:]].append(index)
    options = {}
    for entry in wanted:
        words = _words(entry.name)
        shorter = [n for start in range(len(words)) for n in whole[entry.shape, words[start:]][:2]]
        options[entry.name] = shorter + endings[entry.shape, words]
    claims = Counter(index for indices in options.values() for index in indices)
    for name, indices in options.items():
        if len(indices) == claims[indices[0] if indices else -1] == 1:
            yield indices[0], Match(name, sure=True)


def _same_values(wanted: list[Entry], free: Free) -> Pairs:
    return _by_key(wanted, _declared(free), lambda entry: (squeezed(entry.shape), entry.sample))


def _same_shape(wanted: list[Entry], free: Free) -> Pairs:
    return _by_key(wanted, _declared(free), lambda entry: squeezed(entry.shape))


def _declared(free: Free) -> Free:
    return {index: entry for index, entry in free.items() if not entry.is_literal}


def _by_key(wanted: list[Entry], free: Free, key: Callable[[Entry], Hashable]) -> Pairs:
    for ours, theirs in _groups(wanted, free, key):
        for index, entry in _by_likeness(ours, theirs):
            yield index, Match(entry.name, sure=len(ours) == len(theirs) == 1)


def _groups(
    wanted: list[Entry], free: Free, key: Callable[[Entry], Hashable]
) -> list[tuple[list[Entry], Free]]:
    groups: defaultdict[Hashable, tuple[list[Entry], Free]] = defaultdict(lambda: ([], {}))
    for entry in wanted:
        groups[key(entry)][0].append(entry)
    for index, entry in free.items():
        groups[key(entry)][1][index] = entry
    return [(ours, theirs) for ours, theirs in groups.values() if ours and theirs]


def _by_likeness(wanted: list[Entry], free: Free) -> list[tuple[int, Entry]]:
    """Equally good pairs go by the order of creation."""
    if len(wanted) == len(free) == 1:
        return list(zip(free, wanted, strict=True))
    if len(wanted) * len(free) > _MOST_PAIRS:
        return _by_layer(wanted, free)
    pairs = [(index, ours) for ours in wanted for index in free]
    pairs.sort(key=lambda pair: -_likeness(pair[1].name, free[pair[0]].name))
    found: dict[int, Entry] = {}
    for index, ours in pairs:
        if index not in found and not any(ours is each for each in found.values()):
            found[index] = ours
    return list(found.items())


def _by_layer(wanted: list[Entry], free: Free) -> list[tuple[int, Entry]]:
    """A model with so many tensors of one shape numbers its layers."""
    groups = _groups(wanted, free, lambda entry: tuple(re.findall(r"\d+", entry.name)[:1]))
    is_split = len(groups) > 1 or (groups and len(groups[0][0]) < len(wanted))
    if not is_split or any(len(ours) != len(theirs) for ours, theirs in groups):
        return list(zip(free, wanted, strict=False))
    found = dict(pair for ours, theirs in groups for pair in _by_likeness(ours, theirs))
    taken = {entry.name for entry in found.values()}
    rest = (index for index in free if index not in found)
    return [*found.items(), *zip(rest, (e for e in wanted if e.name not in taken), strict=False)]


@functools.lru_cache(1 << 16)
def _words(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[a-z]+|\d+", name.lower()))


def _likeness(first: str, second: str) -> float:
    """Words in common count before letters in common."""
    letters = _letters_in_common(*(re.sub(r"\d+", "", name) for name in (first, second)))
    return letters + len(set(_words(first)) & set(_words(second)))


@functools.lru_cache(1 << 16)
def _letters_in_common(first: str, second: str) -> float:
    return difflib.SequenceMatcher(None, first, second).ratio()
