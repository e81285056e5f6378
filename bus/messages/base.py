"""The fields that all messages share, reasons for invalidity, and the header of samples."""

from collections.abc import Sequence
from typing import Any, Self, dataclass_transform

import msgspec
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

WIRE_VERSION = 1


class Reason(msgspec.Struct, frozen=True):
    """Why a message is invalid: `code` is stable and for programs, `text` is for people."""

    code: str
    text: str
    channels: tuple[int, ...] = ()
    """For samples, the indices of the channels that have a fault of their own."""


WARMING_UP = Reason("warming_up", "warming up")
STALE = Reason("stale", "stale")
TRACKING_LOST = Reason("tracking_lost", "tracking lost")


def join_reasons(reasons: Sequence[Reason], separator: str = "; ") -> Reason | None:
    """Combine `reasons`, or return None if it is empty. The code is their distinct codes, sorted and comma-joined."""
    codes = sorted({code for reason in reasons for code in reason.code.split(",")})
    return Reason(",".join(codes), separator.join(reason.text for reason in reasons)) if reasons else None


@dataclass_transform(kw_only_default=True, frozen_default=True)
class _MessageMeta(msgspec.StructMeta):
    """Makes each subclass frozen and keyword-only. msgspec would otherwise put its fields before the inherited ones."""

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> Any:
        return super().__new__(cls, name, bases, namespace, kw_only=True, frozen=True)


class MessageStruct(msgspec.Struct, metaclass=_MessageMeta):
    """The base of headers and of the structs nested in them."""


class Header(MessageStruct):
    """The fields of every message. The publisher sets `seq`."""

    v: int = WIRE_VERSION
    seq: int = 0
    t: float
    valid: bool = True
    reason: str | UnsetType = UNSET
    reason_code: str | UnsetType = UNSET

    def with_reason(self, reason: Reason | None) -> Self:
        """Return an invalid copy, or this header if `reason` is None."""
        return replace(self, valid=False, reason=reason.text, reason_code=reason.code) if reason else self

    def has_reason_code(self, code: str) -> bool:
        """Return whether `code` is among the parts of `reason_code`."""
        return code in (self.reason_code or "").split(",")

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as they appear on the wire."""
        return msgspec.to_builtins(self)


class SampleHeader(Header):
    """Describes a payload of `n` float64 timestamps, then `n` x `channels` values of `dtype`."""

    n: int
    channels: int
    dtype: str
    invalid_channels: tuple[int, ...] | UnsetType = UNSET
