"""Random access to unchunked MCAP files, which store no message index.

rosbag2's `fastwrite` preset writes such files. The MCAP libraries scan one from its start for
every query, which makes reading all scenes quadratic.
"""

import struct
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import BinaryIO, NamedTuple

_MAGIC_BYTE_COUNT = 8
_RECORD_PREFIX_STRUCT = struct.Struct("<BQ")  # opcode, content length
_CHANNEL_PREFIX_STRUCT = struct.Struct("<HHI")  # id, schema id, topic length
_MESSAGE_PREFIX_STRUCT = struct.Struct("<HIQQ")  # channel id, sequence, log time, publish time
_FOOTER_OPCODE, _CHANNEL_OPCODE, _MESSAGE_OPCODE, _CHUNK_OPCODE, _DATA_END_OPCODE = (
    0x02,
    0x04,
    0x05,
    0x06,
    0x0F,
)
_LOG_TIME_SORT_KEY = attrgetter("log_time")


class MessageLocation(NamedTuple):
    """The log time and channel of a message, and the byte range of its payload in `mcap_file`."""

    log_time: int
    channel_id: int
    mcap_file: BinaryIO
    payload_offset: int
    payload_size: int

    def read_payload(self) -> bytes:
        self.mcap_file.seek(self.payload_offset)
        return self.mcap_file.read(self.payload_size)


type MessageIndex = dict[str, list[MessageLocation]]  # by topic, sorted by log time


def build_message_index(mcap_files: Sequence[BinaryIO]) -> MessageIndex | None:
    """Scan the record headers of open MCAP files. Return None if any file is chunked."""
    message_index: MessageIndex = defaultdict(list)
    for mcap_file in mcap_files:
        topics_by_channel_id = {}
        mcap_file.seek(_MAGIC_BYTE_COUNT)
        while True:
            opcode, record_length = _RECORD_PREFIX_STRUCT.unpack(
                mcap_file.read(_RECORD_PREFIX_STRUCT.size)
            )
            record_end_offset = mcap_file.tell() + record_length
            if opcode == _CHUNK_OPCODE:
                return None
            if opcode in (_DATA_END_OPCODE, _FOOTER_OPCODE):
                break
            if opcode == _CHANNEL_OPCODE:
                channel_id, _, topic_length = _CHANNEL_PREFIX_STRUCT.unpack(
                    mcap_file.read(_CHANNEL_PREFIX_STRUCT.size)
                )
                topics_by_channel_id[channel_id] = mcap_file.read(topic_length).decode()
            elif opcode == _MESSAGE_OPCODE:
                prefix_bytes = mcap_file.read(_MESSAGE_PREFIX_STRUCT.size)
                channel_id, _, log_time, _ = _MESSAGE_PREFIX_STRUCT.unpack(prefix_bytes)
                payload_offset = mcap_file.tell()
                message_index[topics_by_channel_id[channel_id]].append(
                    MessageLocation(
                        log_time,
                        channel_id,
                        mcap_file,
                        payload_offset,
                        record_end_offset - payload_offset,
                    )
                )
            mcap_file.seek(record_end_offset)
    return {
        topic: sorted(locations, key=_LOG_TIME_SORT_KEY)
        for topic, locations in message_index.items()
    }


def iter_message_locations(
    message_index: MessageIndex, topic: str, start_time_ns: int | None
) -> Iterator[MessageLocation]:
    """Yield the messages of `topic` whose log time is at least `start_time_ns`."""
    locations = message_index.get(topic, [])
    start_index = bisect_left(locations, start_time_ns or 0, key=_LOG_TIME_SORT_KEY)
    return (locations[location_index] for location_index in range(start_index, len(locations)))
