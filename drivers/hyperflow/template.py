"""The {{variables}} of a workflow.json. A value is text: it never becomes JSON or shell syntax."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from jobdeck.drivers.hyperflow.message import BadField
from jobdeck.drivers.hyperflow.settings import PREFIX

_TAG = r"\{\{\{ *(\w+) *\}\}\}|\{\{&? *(\w+) *\}\}"
_VARIABLE = re.compile(_TAG, re.ASCII)
_STRING_OR_VARIABLE = re.compile(rf'"(?:[^"\\]|\\.)*"|{_TAG}', re.ASCII)
_QUOTE_OR_VARIABLE = re.compile(rf"""[\\'"]|{_TAG}""", re.ASCII)
_REFERENCES = {"": '"${%s}"', '"': "${%s}", "'": "'\"${%s}\"'"}  # by the quote that is open


class Template:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self.variables = variables

    def parse(self, text: str) -> Any:
        """Fills only what stands outside strings, such as `"firingLimit": {{n}}`. Raises JSONDecodeError."""

        def literal(match: re.Match[str]) -> str:
            if match.lastindex is None:
                return match[0]
            try:
                value = self._value(match)
            except BadField as error:
                raise json.JSONDecodeError(str(error), text, match.start()) from None
            return value if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?|true|false", value) else json.dumps(value)

        return json.loads(_STRING_OR_VARIABLE.sub(literal, text) if "{{" in text else text)

    def fill(self, value: Any, *path: str | int) -> Any:
        if isinstance(value, dict):
            return {key: self.fill(each, *path, key) for key, each in value.items()}
        if isinstance(value, list):
            return [self.fill(each, *path, index) for index, each in enumerate(value)]
        return (
            _VARIABLE.sub(lambda match: self._value(match, *path), value) if isinstance(value, str) else value
        )

    def refer(self, text: str, *path: str | int) -> tuple[str, dict[str, str]]:
        """Shell text in which each tag reads an environment variable, and those variables."""
        used: dict[str, str] = {}
        quote, escaped = "", -1

        def reference(match: re.Match[str]) -> str:
            nonlocal quote, escaped
            if match.lastindex:
                name = PREFIX + match[match.lastindex]
                used[name] = self._value(match, *path)
                return _REFERENCES[quote] % name
            if match.start() == escaped:
                return match[0]
            if match[0] == "\\":
                escaped = -1 if quote == "'" else match.end()
            elif quote in ("", match[0]):
                quote = "" if quote else match[0]
            return match[0]

        return _QUOTE_OR_VARIABLE.sub(reference, text), used

    def _value(self, match: re.Match[str], *path: str | int) -> str:
        name = match[1] or match[2]
        if name not in self.variables:
            raise BadField(f"{match[0]} has no value; add --var {name}=VALUE or set {PREFIX}{name}", *path)
        return self.variables[name]
