"""Reads PointCloud2 messages from ROS bags and MCAP files. Each message is one scene."""

import shutil
import sqlite3
import threading
import weakref
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from segviz.io.contents_builders import build_contents_from_records
from segviz.io.ros.mcap_index import (
    MessageIndex,
    MessageLocation,
    build_message_index,
    iter_message_locations,
)
from segviz.plugin.io_types import Contents, Request
from segviz.utils.errors import SegvizError
from segviz.utils.memoization import MemoCache
from segviz.utils.optional_imports import import_optional_module

TF_MESSAGE_TYPE = "tf2_msgs/msg/TFMessage"

CLOUD_MESSAGE_TYPE = "sensor_msgs/msg/PointCloud2"
_MAX_OPEN_BAGS = 8
# The datatypes of sensor_msgs/PointField that every ROS distribution defines.
POINT_FIELD_DTYPES = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"], 1))
_READABLE_FIELD_DTYPES = POINT_FIELD_DTYPES | {9: "i8", 10: "u8", 11: "u1"}  # INT64, UINT64, BOOL


class CloudHeader(NamedTuple):
    """The timestamps, coordinate frame and size of one PointCloud2 message."""

    stamp: int  # the measurement time, in nanoseconds
    log_time: int  # the recording time, in nanoseconds
    frame_id: str
    point_count: int


class _RecordingReader(ABC):
    """An open bag or MCAP file. It is reused, because opening reads the whole index."""

    def __init__(self) -> None:
        self.cloud_count_by_topic: Counter[str] = Counter()  # by topic
        self.exit_stack = ExitStack()
        weakref.finalize(self, _close_resources, self.exit_stack)
        self._log_times_by_topic: dict[str, list[int]] = {}

    def read_message(self, topic: str, message_index: int) -> Any:
        """Return the decoded PointCloud2 message at `message_index` in `topic`."""
        if message_index and topic not in self._log_times_by_topic:
            self._log_times_by_topic[topic] = [
                log_time for log_time, _ in self._iter_topic_messages(topic, None)
            ]
        log_time = self._log_times_by_topic[topic][message_index] if message_index else None
        same_time_offset = (
            message_index - self._log_times_by_topic[topic].index(log_time)
            if log_time is not None
            else 0
        )
        return next(islice(self._iter_topic_messages(topic, log_time), same_time_offset, None))[1]()

    @cached_property
    def headers(self) -> list[CloudHeader]:
        """The header of every cloud, grouped by topic. The first access reads the whole bag."""
        headers = []
        for topic in self.cloud_count_by_topic:
            log_times = []
            for log_time, decode_message in self._iter_topic_messages(topic, None):
                cloud_message = decode_message()
                timestamp_ns = to_nanoseconds(cloud_message.header.stamp)
                point_count = cloud_message.height * cloud_message.width
                headers.append(
                    CloudHeader(timestamp_ns, log_time, cloud_message.header.frame_id, point_count)
                )
                log_times.append(log_time)
            self._log_times_by_topic[topic] = log_times
        return headers

    def _build_message_index(self, paths: list[Path]) -> MessageIndex | None:
        return build_message_index(
            [self.exit_stack.enter_context(path.open("rb")) for path in paths]
        )

    @abstractmethod
    def iter_messages_by_type(self, message_type: str) -> Iterator[tuple[str, Any]]:
        """Yield (topic, decoded message) for each message of `message_type`."""

    @abstractmethod
    def _iter_topic_messages(
        self, topic: str, start_time_ns: int | None
    ) -> Iterator[tuple[int, Callable[[], Any]]]:
        """Yield (log time, decode function) for each message of `topic` from `start_time_ns`."""


def _close_resources(exit_stack: ExitStack) -> None:
    with suppress(sqlite3.ProgrammingError):  # its thread has ended, and SQLite has closed it
        exit_stack.close()


class _RosbagReader(_RecordingReader):
    """Reads a ROS 1 or ROS 2 bag with the rosbags library."""

    def __init__(self, path: Path) -> None:
        from rosbags.highlevel import AnyReader
        from rosbags.typesys import Stores, get_typestore

        super().__init__()
        reader = AnyReader([path], default_typestore=get_typestore(Stores.LATEST))
        self._reader = self.exit_stack.enter_context(reader)
        self._cloud_connections = [
            connection
            for connection in reader.connections
            if connection.msgtype == CLOUD_MESSAGE_TYPE
        ]
        for connection in self._cloud_connections:
            self.cloud_count_by_topic[connection.topic] += connection.msgcount
        self._message_index: MessageIndex | None = None
        self._has_compressed_messages = False
        if path.is_dir():
            rosbag2_reader: Any = reader.readers[0]
            self._has_compressed_messages = rosbag2_reader.compression_mode == "message"
            # With file compression, these are the reader's decompressed temporary files.
            storage_paths = [storage.path for storage in rosbag2_reader.storage.storages]
            if all(storage_path.suffix == ".mcap" for storage_path in storage_paths):
                self._message_index = self._build_message_index(storage_paths)
            if rosbag2_reader.compression_mode == "file" and not storage_paths[0].parent.samefile(
                path
            ):
                # A worker exits without running finalizers, so delete the files here. Open files
                # stay readable.
                shutil.rmtree(storage_paths[0].parent, ignore_errors=True)

    def iter_messages_by_type(self, message_type: str) -> Iterator[tuple[str, Any]]:
        if connections := [
            connection
            for connection in self._reader.connections
            if connection.msgtype == message_type
        ]:
            for connection, _, message_bytes in self._reader.messages(connections):
                yield connection.topic, self._reader.deserialize(message_bytes, message_type)

    def _iter_topic_messages(
        self, topic: str, start_time_ns: int | None
    ) -> Iterator[tuple[int, Callable[[], Any]]]:
        if self._message_index is not None:
            for location in iter_message_locations(self._message_index, topic, start_time_ns):
                yield location.log_time, partial(self._decode_cloud, location)
            return
        connections = [
            connection for connection in self._cloud_connections if connection.topic == topic
        ]
        for _, log_time, message_bytes in self._reader.messages(connections, start=start_time_ns):
            yield log_time, partial(self._reader.deserialize, message_bytes, CLOUD_MESSAGE_TYPE)

    def _decode_cloud(self, location: MessageLocation) -> Any:
        message_bytes = location.read_payload()
        return self._reader.deserialize(
            zstd.decompress(message_bytes) if self._has_compressed_messages else message_bytes,
            CLOUD_MESSAGE_TYPE,
        )


class _McapReader(_RecordingReader):
    """Reads an MCAP file with the mcap library.

    rosbags opens only the MCAP files that ROS 2 writes, but MCAP can also contain ROS 1 messages.
    """

    def __init__(self, path: Path) -> None:
        from mcap.reader import make_reader
        from rosbags.typesys import Stores, get_types_from_msg, get_typestore

        super().__init__()
        ros1_typestore = get_typestore(Stores.ROS1_NOETIC)  # it lacks tf2's TFMessage
        ros1_typestore.register(
            get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TF_MESSAGE_TYPE)
        )
        self._decoder_by_encoding = {
            "ros1": ros1_typestore.deserialize_ros1,
            "cdr": get_typestore(Stores.LATEST).deserialize_cdr,
        }
        self._reader = make_reader(self.exit_stack.enter_context(path.open("rb")))
        summary = self._reader.get_summary()
        if summary is None or summary.statistics is None:
            raise SegvizError("has no index; repair it with `mcap recover`")
        self._summary = summary
        self._message_index = None if summary.chunk_indexes else self._build_message_index([path])
        for channel in self._list_channels(CLOUD_MESSAGE_TYPE):
            message_count = summary.statistics.channel_message_counts.get(channel.id, 0)
            self.cloud_count_by_topic[channel.topic] += message_count

    def iter_messages_by_type(self, message_type: str) -> Iterator[tuple[str, Any]]:
        if topics := [channel.topic for channel in self._list_channels(message_type)]:
            for _, channel, message in self._reader.iter_messages(topics):
                decode_message = self._decoder_by_encoding[channel.message_encoding]
                yield channel.topic, decode_message(message.data, message_type)

    def _list_channels(self, message_type: str) -> list[Any]:
        schema_names = message_type, message_type.replace("/msg/", "/")  # the ROS 2 and ROS 1 names
        schema_ids = {
            schema_id
            for schema_id, schema in self._summary.schemas.items()
            if schema.name in schema_names
        }
        return [
            channel
            for channel in self._summary.channels.values()
            if channel.schema_id in schema_ids
        ]

    def _iter_topic_messages(
        self, topic: str, start_time_ns: int | None
    ) -> Iterator[tuple[int, Callable[[], Any]]]:
        if self._message_index is not None:
            for location in iter_message_locations(self._message_index, topic, start_time_ns):
                yield location.log_time, partial(self._decode_cloud, location)
            return
        for _, channel, message in self._reader.iter_messages([topic], starting_at=start_time_ns):
            decode_message = self._decoder_by_encoding[channel.message_encoding]
            yield message.log_time, partial(decode_message, message.data, CLOUD_MESSAGE_TYPE)

    def _decode_cloud(self, location: MessageLocation) -> Any:
        encoding = self._summary.channels[location.channel_id].message_encoding
        return self._decoder_by_encoding[encoding](location.read_payload(), CLOUD_MESSAGE_TYPE)


class _ThreadLocalBags(threading.local):
    """The open recordings of one thread. A SQLite connection cannot be shared by threads."""

    def __init__(self) -> None:
        self.bags = MemoCache(_MAX_OPEN_BAGS)


_thread_local_bags = _ThreadLocalBags()


def list_cloud_entries(path: Path) -> list[str]:
    """Return an entry name for each cloud: its index, after its topic if there are several."""
    cloud_count_by_topic = _open_recording(path).cloud_count_by_topic
    if not cloud_count_by_topic.total():
        raise SegvizError("contains no PointCloud2 messages")
    if cloud_count_by_topic.total() > _compute_file_signature(path)[2]:
        raise SegvizError("is corrupt: its index declares more messages than the file contains")
    prefix_by_topic = {
        topic: f"{topic.strip('/')}/" if len(cloud_count_by_topic) > 1 else ""
        for topic in cloud_count_by_topic
    }
    return [
        f"{prefix_by_topic[topic]}{message_index:06d}"
        for topic, cloud_count in cloud_count_by_topic.items()
        for message_index in range(cloud_count)
    ]


def read_cloud_message(request: Request) -> Contents:
    """Read the PointCloud2 message that `request.entry` names."""
    recording_reader = _open_recording(request.path)
    topic_name, _, message_index = request.entry.rpartition("/")
    cloud_message = recording_reader.read_message(
        next(
            topic
            for topic in recording_reader.cloud_count_by_topic
            if topic_name in ("", topic.strip("/"))
        ),
        int(message_index),
    )
    if not cloud_message.height * cloud_message.width:  # such a message often has no fields either
        raise SegvizError("contains no points")
    byte_order = ">" if cloud_message.is_bigendian else "<"
    point_fields = [
        point_field
        for point_field in cloud_message.fields
        if point_field.name and point_field.name != "_"
    ]
    for point_field in point_fields:
        if point_field.datatype not in _READABLE_FIELD_DTYPES:
            raise SegvizError(
                f"field {point_field.name} has PointField datatype {point_field.datatype}; "
                f"expected 1 to {max(_READABLE_FIELD_DTYPES)}"
            )
    point_dtype = np.dtype({
        "names": [point_field.name for point_field in point_fields],
        "formats": [
            (
byte_order + _READABLE_FIELD_DTYPES[point_field.datatype],
 (point_field.count,) if point_field.count > 1 else (),
)
            for point_field in point_fields
        ],
        "offsets": [point_field.offset for point_field in point_fields],
        "itemsize": cloud_message.point_step,
    })  # fmt: skip
    row_step = max(cloud_message.row_step, cloud_message.width * cloud_message.point_step)
    records = np.ndarray(
        (cloud_message.height, cloud_message.width),
        point_dtype,
        cloud_message.data,
        0,
        (row_step, point_dtype.itemsize),
    )
    return build_contents_from_records(records.reshape(-1), request)


def read_cloud_headers(path: Path) -> dict[str, CloudHeader]:
    """Return the header of each cloud, by entry name."""
    return dict(zip(list_cloud_entries(path), _open_recording(path).headers, strict=False))


def iter_bag_messages(path: Path, message_type: str) -> Iterator[tuple[str, Any]]:
    """Yield (topic, decoded message) for each message of `message_type` in the bag at `path`."""
    return _open_recording(path).iter_messages_by_type(message_type)


def to_nanoseconds(time_message: Any) -> int:
    return time_message.sec * 10**9 + time_message.nanosec


def _compute_file_signature(path: Path) -> tuple[Path, int, int]:
    """Return the absolute path, latest mtime and total size of a bag file or directory."""
    file_paths = path.iterdir() if path.is_dir() else [path]
    file_stats = [file_path.stat() for file_path in file_paths]
    return (
        path.absolute(),
        max(file_stat.st_mtime_ns for file_stat in file_stats),
        sum(file_stat.st_size for file_stat in file_stats),
    )


def _open_recording(path: Path) -> _RecordingReader:
    """Return this thread's reader for `path`, opening a new one if the bag has changed."""
    is_mcap = path.suffix.lower() == ".mcap"
    import_optional_module("mcap" if is_mcap else "rosbags", "ros")
    return _thread_local_bags.bags.get_or_compute(
        _compute_file_signature(path), lambda: _McapReader(path) if is_mcap else _RosbagReader(path)
    )
