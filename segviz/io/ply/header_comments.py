"""Reads and writes the comments of a PLY header, including those that declare a CRS."""

import re
from collections.abc import Sequence

# RPly, the parser in CloudCompare and Open3D, crashes on a comment of 1,024 bytes or more.
MAX_LINE_BYTES = 1000
_CRS_COMMENT_PREFIX = "comment crs "
_CRS_DEFINITION_PATTERN = re.compile(r"[A-Z_]+\[.*|EPSG:[\d+]+")


def parse_header_comments(header_bytes: bytes) -> list[str]:
    """Return the `comment` and `obj_info` lines, including their keywords."""
    lines = [line.decode(errors="surrogateescape").strip() for line in header_bytes.splitlines()]
    return [line for line in lines if re.match(r"(comment|obj_info)\s", line)]


def get_crs_definition(comments: Sequence[str]) -> str:
    """Return the concatenation of the `comment crs` lines if it is WKT or an EPSG code."""
    crs_definition = "".join(
        line.removeprefix(_CRS_COMMENT_PREFIX) for line in comments if _is_crs_comment(line)
    )
    return crs_definition if _CRS_DEFINITION_PATTERN.fullmatch(crs_definition) else ""


def format_comments(comments: Sequence[str], crs_wkt: str) -> bytes:
    """Return header lines of at most MAX_LINE_BYTES, with `crs_wkt` as the only CRS."""
    lines = [line for line in comments if not _is_crs_comment(line)]
    if crs_wkt:
        lines.append(
            _CRS_COMMENT_PREFIX + " ".join(crs_wkt.encode("ascii", "replace").decode().split())
        )
    return b"".join(segment + b"\n" for line in lines for segment in _wrap_comment(line))


def _is_crs_comment(line: str) -> bool:
    return line.startswith(_CRS_COMMENT_PREFIX)


def _wrap_comment(line: str) -> list[bytes]:
    """Split `line` into lines of at most MAX_LINE_BYTES that each repeat its keyword."""
    keyword_prefix = (
        _CRS_COMMENT_PREFIX if _is_crs_comment(line) else f"{line.split()[0]} "
    ).encode()
    comment_bytes = line.encode(errors="surrogateescape")[len(keyword_prefix) :]
    max_segment_bytes = MAX_LINE_BYTES - len(keyword_prefix)
    # Parsers strip each line, so break between two non-space characters.
    segment_pattern = rb".{1,%d}\Z|.{0,%d}\S(?=[^\s\x80-\xbf])|.{%d}" % (
        max_segment_bytes,
        max_segment_bytes - 1,
        max_segment_bytes,
    )
    return [keyword_prefix + segment for segment in re.findall(segment_pattern, comment_bytes)]
