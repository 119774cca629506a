"""Turns plain data into typed values. Every scalar arrives as text, and the type decides what it means.

Understood: str, int, float, bool, Path, Literal, list, dict, unions, dataclasses, `Any` (left as it is),
`Annotated[T, parser]` with a parser of text, and `Annotated[T, Tagged(...)]`.
A parser, or a dataclass's `__post_init__`, refuses a value with ValueError.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import os
import types
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, cast

from jobdeck.console.errors import JobdeckError, suggest
from jobdeck.drivers.units import parse_integer

T = TypeVar("T")
KeyPath = tuple[str | int, ...]
# Takes the data, its place in the document, and the folder that relative paths start from.
_Converter = Callable[[Any, KeyPath, Path], Any]


class Tagged(NamedTuple):
    """A mapping whose type is named by one of its keys."""

    key: str
    choices: Callable[[], list[str]]
    load: Callable[[str], type]


def convert(data: object, target: type[T], path: KeyPath = (), folder: Path = Path()) -> T:
    return cast(T, _converter(cast(Any, target))(data, path, folder))


def describe_path(path: KeyPath) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")


def _refuse(path: KeyPath, message: str) -> JobdeckError:
    return JobdeckError(message, path=path)


def _kind(data: object) -> str:
    if data is None:
        return "nothing"
    return "a list" if isinstance(data, list) else "a mapping" if isinstance(data, dict) else repr(data)[:60]


def _parse_boolean(text: str) -> bool:
    if text.lower() not in ("true", "yes", "on", "false", "no", "off"):
        raise ValueError(f"{text!r} is neither true nor false")
    return text.lower() in ("true", "yes", "on")


def _parse_number(text: str) -> float:
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise ValueError(f"{text!r} is not a number")


_PARSERS: dict[object, Callable[[str], object]] = {
    str: str,
    int: parse_integer,
    float: _parse_number,
    bool: _parse_boolean,
}


@functools.cache
def _converter(target: Any) -> _Converter:
    origin, arguments = typing.get_origin(target), typing.get_args(target)
    if target is Any:
        return lambda data, path, folder: data
    if target is Path:
        text = _scalar(os.path.expanduser)
        return lambda data, path, folder: folder / text(data, path, folder)
    if origin is Annotated:
        return _tagged(arguments[1]) if isinstance(arguments[1], Tagged) else _scalar(arguments[1])
    if origin is Literal:
        return _scalar(functools.partial(_choose, list(arguments)))
    if origin in (typing.Union, types.UnionType):
        return _union(arguments)
    if origin is list:
        return _list(_converter(arguments[0]))
    if origin is dict:
        return _dict(_converter(arguments[0]), _converter(arguments[1]))
    if dataclasses.is_dataclass(target):
        return _record(cast(type, target))
    return _scalar(_PARSERS[target])


def _choose(choices: list[str], text: str) -> str:
    if text not in choices:
        raise ValueError(f"{text!r} is not known; {suggest(text, choices)}")
    return text


def _scalar(parse: Callable[[str], object]) -> _Converter:
    def run(data: object, path: KeyPath, folder: Path) -> object:
        if data is None:
            raise _refuse(path, 'needs a value; write "" for empty text, and quote one that starts with #')
        if isinstance(data, list | dict):
            raise _refuse(path, f"expected one value, found {_kind(data)}; quote it if it is meant as text")
        text = str(data)
        if "\0" in text:
            raise _refuse(path, "holds a NUL character")
        try:
            text.encode(errors="surrogateescape")  # an escape in YAML can spell what is no character
            return parse(text)
        except ValueError as error:
            raise _refuse(path, str(error)) from None

    return run


def _union(members: tuple[Any, ...]) -> _Converter:
    choices = [member for member in members if member is not type(None)]
    first = _converter(choices[0])
    for_lists = next((_converter(each) for each in choices if typing.get_origin(each) is list), first)

    def run(data: object, path: KeyPath, folder: Path) -> object:
        if data is None and len(choices) < len(members):
            return None
        return (for_lists if isinstance(data, list) else first)(data, path, folder)

    return run


def _list(element: _Converter) -> _Converter:
    def run(data: object, path: KeyPath, folder: Path) -> object:
        if isinstance(data, list):
            return [element(each, (*path, index), folder) for index, each in enumerate(data)]
        if isinstance(data, dict):
            raise _refuse(path, "expected a list, found a mapping; start each entry with '- '")
        return [] if data is None else [element(data, path, folder)]

    return run


def expect_mapping(data: object, path: KeyPath) -> dict[str, Any]:
    if data is None:
        return {}
    if not isinstance(data, dict):
        raise _refuse(path, f"expected 'key: value' pairs, found {_kind(data)}")
    return data


def _dict(key: _Converter, value: _Converter) -> _Converter:
    def run(data: object, path: KeyPath, folder: Path) -> object:
        pairs = expect_mapping(data, path).items()
        return {key(name, (*path, name), folder): value(each, (*path, name), folder) for name, each in pairs}

    return run


def _record(record: type) -> _Converter:
    hints = typing.get_type_hints(record, include_extras=True)
    fields = [field for field in dataclasses.fields(record) if field.init]
    converters = {field.name: _converter(hints[field.name]) for field in fields}
    required = [
        field.name for field in fields if field.default is field.default_factory is dataclasses.MISSING
    ]

    def run(data: object, path: KeyPath, folder: Path) -> object:
        values = {}
        for name, each in expect_mapping(data, path).items():
            if name not in converters:
                raise _refuse((*path, name), f"unknown key; {suggest(name, list(converters))}")
            values[name] = converters[name](each, (*path, name), folder)
        for name in required:
            if name not in values:
                raise _refuse(path, f"the key '{name}' is missing")
        try:
            return record(**values)
        except ValueError as error:
            raise _refuse(path, str(error)) from None

    return run


def _tagged(tag: Tagged) -> _Converter:
    name_of = _scalar(lambda text: _choose(tag.choices(), text))

    def run(data: object, path: KeyPath, folder: Path) -> object:
        mapping = expect_mapping(data, path)
        if tag.key not in mapping:
            raise _refuse(path, f"the key '{tag.key}' is missing; choose from {', '.join(tag.choices())}")
        return _converter(tag.load(name_of(mapping[tag.key], (*path, tag.key), folder)))(data, path, folder)

    return run
