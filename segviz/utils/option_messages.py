"""Messages that refer to options, which each front end formats in its own syntax.

    Message(t"has no coordinates; give them with {OptionRef('points')}")
    Message(t"its ids are offset; give {SuggestedFix(maps={name: '+1'})}")

A Message is a `str` with the options in Python syntax. An f-string or `str.join` therefore accepts
one, but drops its references. Compose messages with template strings, `+` or `join_messages`.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from string.templatelib import Template, convert
from typing import Any, Self

_LINE_BREAK_PATTERN = re.compile(r"\r\n|[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")


class OptionRef:
    """A reference to options in an error message, by their Python keywords.

    Put it in a template string. Each front end then shows it in its own syntax: as a keyword, a
    command-line flag or the title of a dialog field.

    Args:
        keyword: The option to name without a value, as in `OptionRef("units")`.
        **values: Options with values, as in `OptionRef(units="deg")`. Each value has the form that
            the keyword takes. It must be a JSON type, because caches store it.

    Attributes:
        values: The values by keyword, with None for an option that is only named.
    """

    def __init__(self, keyword: str = "", /, **values: Any) -> None:
        self.values: dict[str, Any] = {keyword: None} if keyword else values

    def __str__(self) -> str:
        return ", ".join(
            f"{keyword}={'' if value is None else _format_python_literal(value)}"
            for keyword, value in self.values.items()
        )


class SuggestedFix(OptionRef):
    """Option values that resolve an error, which a caller or the viewer can apply unchanged.

    Args:
        **values: The options and their values, as for `OptionRef`.

    Attributes:
        values: The values by keyword, which can be passed as keyword arguments.
    """


class CommandRef(OptionRef):
    """A reference to a call of `segviz.<command>`, with all of its arguments as `values`."""

    def __init__(self, command: str, /, **values: Any) -> None:
        super().__init__(**values)
        self.command = command

    def __str__(self) -> str:
        return f"segviz.{self.command}({super().__str__()})"


type MessageLike = str | Template | OptionRef
type OptionFormatter = Callable[[OptionRef], str]


class Message(str):
    """A string in Python syntax that retains its literal text and references as `parts`."""

    parts: tuple[str | OptionRef, ...]

    def __new__(cls, *fragments: MessageLike) -> Self:
        parts = tuple(part for fragment in fragments for part in _iter_message_parts(fragment))
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message

    def __add__(self, other: str) -> Message:
        return Message(self, other)

    def __radd__(self, other: str) -> Message:
        return Message(other, self)

    @property
    def suggestions(self) -> tuple[SuggestedFix, ...]:
        """The alternative fixes, the most likely one first."""
        return tuple(part for part in self.parts if isinstance(part, SuggestedFix))

    def map_text(self, convert_text: Callable[[str], str]) -> Message:
        """Return the message with `convert_text` applied to each part that is literal text."""
        return Message(
            *(convert_text(part) if isinstance(part, str) else part for part in self.parts)
        )

    def join_lines(self) -> Message:
        """Return the message with a space for each line break, and no trailing whitespace."""
        parts = list(self.map_text(lambda text: _LINE_BREAK_PATTERN.sub(" ", text)).parts)
        if parts and isinstance(parts[-1], str):
            parts[-1] = parts[-1].rstrip()
        return Message(*parts)


def format_message(message: MessageLike, format_options: OptionFormatter) -> str:
    """Return `message` as a plain string, with each reference formatted by `format_options`."""
    parts = _iter_message_parts(message)
    return "".join(part if isinstance(part, str) else format_options(part) for part in parts)


def join_messages(separator: str, messages: Iterable[MessageLike]) -> Message:
    """Return `separator.join(messages)` with the references retained."""
    return Message(*[fragment for message in messages for fragment in (separator, message)][1:])


def encode_message(message: str) -> list[Any]:
    """Return `message`, which must have no CommandRef, as JSON types."""
    return [
        part if isinstance(part, str) else [isinstance(part, SuggestedFix), part.values]
        for part in _iter_message_parts(message)
    ]


def decode_message(encoded_parts: Iterable[Any]) -> Message:
    """Return the message that `encode_message` encoded as `encoded_parts`."""

    def decode_reference(is_suggestion: bool, option_values: dict[str, Any]) -> OptionRef:
        return SuggestedFix(**option_values) if is_suggestion else OptionRef(**option_values)

    return Message(
        *(part if isinstance(part, str) else decode_reference(*part) for part in encoded_parts)
    )


def _iter_message_parts(fragment: object) -> Iterator[str | OptionRef]:
    """Yield the literal text and the option references of `fragment`, in order."""
    if isinstance(fragment, Message):
        yield from fragment.parts
    elif isinstance(fragment, OptionRef):
        yield fragment
    elif isinstance(fragment, Template):
        for template_part in fragment:
            if isinstance(template_part, str):
                yield template_part
            elif template_part.conversion or template_part.format_spec:
                yield format(
                    convert(template_part.value, template_part.conversion),
                    template_part.format_spec,
                )
            else:
                yield from _iter_message_parts(template_part.value)
    else:
        yield str(fragment)


def _format_python_literal(value: object) -> str:
    """Return `value` as a Python literal with double quotes."""
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, Mapping):
        formatted_items = (
            f"{_format_python_literal(key)}: {_format_python_literal(nested_value)}"
            for key, nested_value in value.items()
        )
        return f"{{{', '.join(formatted_items)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_format_python_literal, value))}]"
    return str(value)
