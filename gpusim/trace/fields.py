"""The field types of a trace, with their limits and their form in a file."""

import base64
import zlib
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    GetPydanticSchema,
    PlainSerializer,
    PlainValidator,
)
from pydantic_core import core_schema

from gpusim.layout import AnyLayout, as_layout
from gpusim.support.dtypes import dtype_name, element_bytes

MAX_TABLE_ENTRIES = 1 << 26
MAX_CONTENTS_BYTES = 1 << 28


class Node(BaseModel):
    """The base of everything in a trace: frozen, validated, and without unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def optional(self, field: str) -> Any:
        """Return a field that not every node has, or None. This is far quicker than `getattr`."""
        return self.__dict__.get(field)


def _layout(value: object) -> AnyLayout:
    if isinstance(value, str):
        return as_layout(value)
    if isinstance(value, AnyLayout):
        return value
    raise ValueError("must be a layout")


def _table(value: Any) -> NDArray[np.int64]:
    table = np.asarray(value)
    if table.dtype.kind not in "iu" or table.size > MAX_TABLE_ENTRIES:
        raise ValueError(f"must be 1 to {MAX_TABLE_ENTRIES:,} whole numbers")
    return table.astype(np.int64).ravel()


def _contents(value: object) -> bytes:
    """Take bytes, or the text that `_packed` makes of them."""
    if isinstance(value, str):
        stream = zlib.decompressobj()
        try:
            value = stream.decompress(base64.b64decode(value), MAX_CONTENTS_BYTES + 1)
        except zlib.error as error:
            raise ValueError(f"must be zlib data in base64 ({error})") from None
        if not stream.eof and len(value) <= MAX_CONTENTS_BYTES:
            raise ValueError("must be zlib data in base64 (it is cut short)")
    if not isinstance(value, bytes) or len(value) > MAX_CONTENTS_BYTES:
        raise ValueError(f"must be at most {MAX_CONTENTS_BYTES:,} bytes")
    return value


def _packed(contents: bytes) -> str:
    return base64.b64encode(zlib.compress(contents)).decode()


def _dtype(value: object) -> str:
    element_bytes(str(value))
    return str(value)


Whole = Annotated[int, Field(ge=-(1 << 62), le=1 << 62)]
Size = Annotated[int, Field(ge=1, le=1 << 24)]
Offset = Annotated[int, Field(ge=0, le=1 << 24)]
Operand = Whole | str
"""A constant, or the name of a register."""
Dtype = Annotated[str, PlainValidator(_dtype)]
AnyDtype = Annotated[str, PlainValidator(dtype_name)]
"""An element type that may also be smaller than a byte."""
_AS_TEXT = core_schema.no_info_plain_validator_function(
    _layout, serialization=core_schema.plain_serializer_function_ser_schema(str)
)
LayoutField = Annotated[AnyLayout, GetPydanticSchema(lambda *_: _AS_TEXT)]
Table = Annotated[NDArray[np.int64], PlainValidator(_table), PlainSerializer(np.ndarray.tolist)]
Contents = Annotated[bytes, PlainValidator(_contents), PlainSerializer(_packed, when_used="json")]
