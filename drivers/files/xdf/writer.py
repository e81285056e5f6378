"""Encodes the chunks of an XDF file."""

import struct
from datetime import datetime
from functools import lru_cache

import numpy as np

from ....bus.streams import TEXT, Stream
from ....kernels import xdf as tags
from ...stream_xml import format_stream_xml
from .signatures import BOUNDARY_MARK, MAGIC


def _encode_varint(number: int) -> bytes:
    return struct.pack("<BB", 1, number) if number < 256 else struct.pack("<BI", 4, number)


def _encode_chunk(tag: int, content: bytes, stream_id: int | None = None) -> bytes:
    prefix = struct.pack("<H", tag) if stream_id is None else struct.pack("<HI", tag, stream_id)
    return _encode_varint(len(prefix) + len(content)) + prefix + content


@lru_cache(maxsize=256)
def _get_row_dtype(dtype: str, channel_count: int) -> np.dtype:
    return np.dtype([("width", "u1"), ("stamp", "<f8"), ("values", dtype, (channel_count,))])


def encode_file_header() -> bytes:
    """Return the magic bytes and the file header chunk, with the current local time."""
    now = datetime.now().astimezone().strftime("%Y-%m-%dT%H:%M:%S%z")
    xml = f'<?xml version="1.0"?><info><version>1.0</version><datetime>{now}</datetime></info>'
    return MAGIC + _encode_chunk(tags.FILE_HEADER, xml.encode())


def encode_stream_header(stream_id: int, stream: Stream) -> bytes:
    """Return the header chunk that describes `stream`."""
    return _encode_chunk(tags.STREAM_HEADER, format_stream_xml(stream).encode(), stream_id)


def encode_samples(stream_id: int, dtype: str, timestamps: np.ndarray, values: np.ndarray) -> bytes:
    """Return a chunk of `n` timestamps and `(n, channels)` values of `dtype`. No timestamp is omitted."""
    if dtype == TEXT:
        parts = []
        for timestamp, row in zip(timestamps.tolist(), values.tolist(), strict=True):
            parts.append(struct.pack("<Bd", 8, timestamp))
            for text in row:
                encoded = text.encode(errors="replace")
                parts += (_encode_varint(len(encoded)), encoded)
        body = b"".join(parts)
    else:
        rows = np.empty(len(timestamps), _get_row_dtype(dtype, values.shape[1]))
        rows["width"], rows["stamp"], rows["values"] = 8, timestamps, values
        body = rows.tobytes()
    return _encode_chunk(tags.SAMPLES, _encode_varint(len(timestamps)) + body, stream_id)


def encode_clock_offset(stream_id: int, sender_time: float, offset: float) -> bytes:
    """Return the chunk for an `offset` measured at `sender_time`, both in seconds."""
    return _encode_chunk(tags.CLOCK_OFFSET, struct.pack("<dd", sender_time, offset), stream_id)


def encode_boundary() -> bytes:
    """Return a boundary chunk, at which readers resume after damage."""
    return _encode_chunk(tags.BOUNDARY, BOUNDARY_MARK)


def encode_stream_footer(stream_id: int, first: float | None, last: float | None, count: int) -> bytes:
    """Return the footer chunk, with the `first` and `last` timestamps and the sample `count`."""
    xml = (
        f'<?xml version="1.0"?><info><first_timestamp>{first or 0.0!r}</first_timestamp>'
        f"<last_timestamp>{last or 0.0!r}</last_timestamp><sample_count>{count}</sample_count></info>"
    )
    return _encode_chunk(tags.STREAM_FOOTER, xml.encode(), stream_id)
