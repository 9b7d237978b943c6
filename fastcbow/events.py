"""A log of events becomes a sentence for each user or session."""

from datetime import timedelta
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from fastcbow._support.arrays import stable_argsort
from fastcbow.io import ReadOptions
from fastcbow.tables import ids, reader
from fastcbow.tables.times import TICKS_PER_SECOND, Times, parse_times
from fastcbow.words import SENTENCE_END

_MAX_PERIOD_COUNT = 4096


class Sessions(NamedTuple):
    codes: np.ndarray  # indices into `items`, sorted by `by` and `time`, with SENTENCE_END after each session
    items: list[Any]
    keys: list[Any]  # the value of `by` for each session
    timeline: tuple[np.ndarray, np.ndarray, np.ndarray] | None  # the fields of `Timeline`


def read_sessions(
    table: Any, by: Any, item: Any, time: Any, gap: Any, time_format: Any, options: ReadOptions
) -> Sessions:
    if gap is not None and not (isinstance(gap, timedelta | Real) and gap is not True and gap == abs(gap)):
        raise ValueError(
            f"gap takes a timedelta, or a number in the unit of the times, from 0 up, not {gap!r}"
        )
    if time_format is not None and time_format not in list(TICKS_PER_SECOND) and "%" not in str(time_format):
        raise ValueError(
            f'time_format takes a strptime pattern, "s", "ms", "us" or "ns", not {time_format!r}'
        )
    if time is None and (gap is not None or time_format):
        raise ValueError(f"{'time_format' if gap is None else 'gap'}= needs time=, the column of times")
    if by == item:
        raise ValueError(f"by= and item= must be two columns, and both are {by!r}")
    sources = reader.list_sources(table)
    is_untyped = "delimited" in map(reader.get_format, sources)
    batches = list(reader.read_columns(sources, [by, item] + [time] * (time is not None), options))
    by_label, item_label = (f"the values of the column {column!r}" for column in (by, item))
    users, user_ids = ids.factorize([batch.pop(0) for batch in batches], by_label, is_untyped)
    codes, items = ids.factorize([batch.pop(0) for batch in batches], item_label, is_untyped)
    if not (is_complete := (users >= 0) & (codes >= 0)).all():
        users = users[is_complete]
        codes = codes[is_complete]
    if not len(users):
        return Sessions(codes, [], [], None)

    if time is None:
        order = stable_argsort(users)
    else:
        column = ids.concatenate_chunks(batch.pop() for batch in batches)
        times = parse_times(column if is_complete.all() else column.filter(is_complete), time_format)
        del column
        order = times.order.take(stable_argsort(users.take(times.order)))
    is_last = np.zeros(len(users), bool)
    is_last[np.cumsum(np.bincount(users)) - 1] = True
    if gap is not None:
        is_last[:-1] |= np.diff(times.ticks[order]) > _convert_gap(gap, times.unit, time_format)
    ends = np.flatnonzero(is_last) + 1
    timeline = None
    if time is not None:
        periods, start_times, end_times = _assign_periods(times)
        timeline = np.insert(periods.take(order), ends, 0), start_times, end_times
    keys = ids.convert_to_values(user_ids.take(users[order[ends - 1]]))
    codes = np.insert(codes.take(order), ends, SENTENCE_END)
    return Sessions(codes, ids.convert_to_words(items, item_label), keys, timeline)


def _assign_periods(times: Times) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Split the events into periods of about equal size. Return each event's, and their first and last times.

    Events with equal times share a period.
    """
    ticks = times.ticks
    quantiles = times.order[np.linspace(0, len(ticks) - 1, _MAX_PERIOD_COUNT).astype(np.intp)]
    stops = ticks.searchsorted(np.unique(ticks[quantiles]), "right", sorter=times.order)
    starts = np.append(0, stops[:-1])
    periods = np.empty(len(ticks), np.uint16)
    periods[times.order] = np.arange(len(stops), dtype=np.uint16).repeat(stops - starts)
    scale = TICKS_PER_SECOND[times.unit] if times.unit else 1
    return periods, ticks[times.order[starts]] / scale, ticks[times.order[stops - 1]] / scale


def _convert_gap(gap: Any, unit: str | None, time_format: str | None) -> float:
    """Return the gap in ticks of `unit`."""
    if not isinstance(gap, timedelta | np.timedelta64):
        if unit and unit != time_format:
            raise ValueError("the times are dates, so gap= needs a unit, such as timedelta(minutes=30)")
        return gap
    if not unit:
        raise ValueError(
            'the times are numbers: give their unit as time_format="s", "ms", "us" or "ns", '
            "or give gap= as a number in that unit"
        )
    microsecond: Any = timedelta(microseconds=1) if isinstance(gap, timedelta) else np.timedelta64(1, "us")
    return gap / microsecond * TICKS_PER_SECOND[unit] / 10**6
