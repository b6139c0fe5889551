"""How CUTLASS, FlashInfer and Triton print a descriptor that the driver refused."""

import re
from dataclasses import dataclass, field

NUMBER = r"(?:0x[0-9a-fA-F]{1,16}|_?-?\d{1,20}|\(nil\))"
_BRACKETED = rf"[(\[]\s*(?:{NUMBER}\s*(?:,\s*{NUMBER}\s*)*)?[)\]]"
_WORD_START = r"(?:\b|(?<=\\n))"
_LINE_END = r"[ \t\r]*(?:$|\\[rn])"
"""A log may put anything before a line. One that is kept as JSON spells its line ends out."""


@dataclass(frozen=True, eq=False)
class Form:
    """One library's way to print a descriptor."""

    start: str
    """The pattern that begins a dump."""
    keys: dict[str, str]
    """The TensorMap's field for each key. `rank` and `size` only describe other fields."""
    own_keys: tuple[str, ...]
    """The keys that no other line of a log would hold."""
    separator: str
    listing: str
    end: str
    """The patterns of what follows a key, of a list, and of what follows a value."""
    has_innermost_stride: bool = False
    status_follows: bool = False
    """Whether the driver's status is printed after the dump, and not before it."""
    constants: dict[str, str] = field(default_factory=dict)
    """What the library always gives the driver, and does not print."""

    def lead(self, *keys: str) -> re.Pattern[str]:
        """Return the pattern of any of the keys, up to its value."""
        return re.compile(f"{_WORD_START}(?:{'|'.join(keys)}){self.separator}")

    def value(self, is_list: bool) -> re.Pattern[str]:
        return re.compile(f"{self.listing if is_list else NUMBER}(?={self.end})", re.MULTILINE)


CUTLASS = Form(
    start="TMA Desc Addr",
    keys={
        "format": "dtype",
        "dim": "rank",
        "gmem_address": "address",
        "globalDim": "dims",
        "globalStrides": "strides",
        "boxDim": "box",
        "elementStrides": "element_strides",
        "interleave": "interleave",
        "swizzle": "swizzle",
        "l2Promotion": "l2_promotion",
        "oobFill": "oob_fill",
    },
    own_keys=("gmem_address", "globalDim", "globalStrides", "boxDim", "l2Promotion", "oobFill"),
    separator=r"[ \t]+(?=[\d(_-])",
    listing=_BRACKETED,
    end=_LINE_END,
    has_innermost_stride=True,
    status_follows=True,
)
FLASHINFER = Form(
    start="tmaFormat:",
    keys={
        "tmaFormat": "dtype",
        "dim": "rank",
        "gmem": "address",
        "Shape": "dims",
        "Stride": "strides",
        "tileShapes": "box",
        "tileStrides": "element_strides",
        "swizzleType": "swizzle",
    },
    own_keys=("tileShapes", "tileStrides", "swizzleType"),
    separator=r":[ \t]*",
    listing=r"(?:\d{1,20}\b[ \t]*)*",
    end=rf"{_LINE_END}|[ \t]+(?:dim|gmem):",
    constants={"l2_promotion": "128B"},
)
"""TensorRT-LLM prints the same. Entries beyond the rank are whatever lay in memory."""
TRITON = Form(
    start=r"elemType\s*=",
    keys={
        "elemType": "dtype",
        "rank": "rank",
        "global_address": "address",
        "elemSize": "size",
        "swizzle": "swizzle",
        "shape": "dims",
        "strides": "strides",
        "blockSize": "box",
        "elementStrides": "element_strides",
        "fill": "oob_fill",
    },
    own_keys=("global_address", "elemSize", "elementStrides"),
    separator=r"\s*=\s*",
    listing=_BRACKETED,
    end=rf"[\s,]|{_LINE_END}",
)
FORMS = (CUTLASS, FLASHINFER, TRITON)

STATUS = re.compile(
    r"Failed to (?:initialize the TMA descriptor(?: due to|\.)?|create tensor map descriptor:)"
    r"[ \t]+(\d{1,9}\b|[A-Za-z][\w /-]{0,80}\w)"
)
"""Finds the driver's status, as a number or in words."""
