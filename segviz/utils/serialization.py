"""The base class of serialized records, and loading them with schema validation."""

import tomllib
from pathlib import Path
from typing import Any, Self

import msgspec

from segviz.utils.errors import SegvizError, prefix_errors
from segviz.utils.filesystem import read_text


class Record(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Immutable plain data. An unknown key in a file is an error, so typos are detected."""

    def replace(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise SegvizError(f"is not valid TOML: {error}", source=path) from None


def convert_to_schema[T](decoded_data: object, schema_type: type[T], path: Path) -> T:
    """Convert decoded `decoded_data` to `schema_type`, or raise a SegvizError that names `path`."""
    with prefix_errors(path):
        try:
            return msgspec.convert(decoded_data, schema_type, str_keys=True)
        except msgspec.ValidationError as error:
            raise SegvizError(str(error).replace("`$.", "`")) from None
