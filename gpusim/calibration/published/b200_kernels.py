"""Library kernels on the B200. Their tiles are unknown, so gpusim's own choices stand in."""

from typing import Annotated, Any, Literal

from pydantic import Field

from gpusim.arch import Arch
from gpusim.arch.counters import TIME
from gpusim.calibration.published.table import (
    MOST_BYTES,
    MOST_FLOPS,
    Count,
    Few,
    Figures,
    Positive,
    Prefill,
    Row,
    Timed,
    cut_down,
    time_ns,
)
from gpusim.kernels.gemm import tile_choice
from gpusim.kernels.gemm.formats import Formats
from gpusim.results.accuracy import DEFAULT_TIME
from gpusim.support.diagnostics import InputError
from gpusim.support.dtypes import element_bytes
from gpusim.support.integers import cdiv

_SHORT_LIST = 3
_OPERAND_SETS = 6


def _around_attention_ns(arch: Arch, new_bytes: int) -> float:
    """Return what the collector also times: writing new keys and values, and the replay."""
    cut, scale = cut_down({"size": new_bytes}, [("size", 1)], lambda size: size > MOST_BYTES // 16)
    return time_ns(arch, "copy", scale, count=cdiv(cut["size"], 16)) + arch.launch.replay_ns


class Gemm(Timed):
    """A bf16 GEMM. It is scored by gpusim's default kernel, and by the best of its first few."""

    stem = "gemm_bf16_aiconfigurator"
    arch = "b200"
    kind = "gemm"

    m: Count
    n: Count
    k: Count

    def measured(self) -> Figures:
        return dict.fromkeys((TIME, DEFAULT_TIME), self.time_us * 1e3)

    def simulated(self, arch: Arch) -> Figures:
        """The collector takes turns among six sets of operands, which stay in L2 if all fit."""

        def size(m: int, n: int, k: int) -> int:
            return 2 * (m * k + n * k + m * n)

        def too_large(m: int, n: int, k: int) -> bool:
            return 2 * m * n * k > MOST_FLOPS or size(m, n, k) > MOST_BYTES

        whole = {"m": self.m, "n": self.n, "k": self.k}
        warm = _OPERAND_SETS * size(**whole) <= arch.l2.size_bytes // arch.l2.partitions
        cuttable = ("k", "m", "n") if min(self.m, self.n) >= 2048 else ("k",)
        cut, scale = cut_down(whole, [(name, 4096) for name in cuttable], too_large)
        problem = (cut["m"], cut["n"], cut["k"])
        formats = Formats("bf16", "bf16")
        times = [
            time_ns(arch, "gemm", scale, warm, **cut, **choice._asdict())
            for choice in tile_choice.ranked(arch, problem, formats, pairs=True)[:_SHORT_LIST]
        ]
        return {TIME: min(times), DEFAULT_TIME: times[0]}


class Decode(Timed):
    """Decode attention over a paged cache."""

    stem = "attention_decode_paged_aiconfigurator"
    arch = "b200"
    kind = "paged_attention"

    batch: Annotated[int, Field(ge=1, le=65535)]
    kv_len: Count
    q_heads: Few
    kv_heads: Few
    head_dim: Few
    kv_dtype: Literal["bf16", "fp8"]
    page_tokens: Count

    def simulated(self, arch: Arch) -> Figures:
        token = 2 * self.kv_heads * self.head_dim * element_bytes(self.kv_dtype)
        cut, scale = cut_down(
            {"batch": self.batch, "length": self.kv_len},
            [("length", 4096), ("batch", 1)],
            lambda batch, length: batch * length * token > 4 * MOST_BYTES,
        )
        warm = cut["batch"] * cut["length"] * token <= 2 * arch.l2.size_bytes
        decode = time_ns(
            arch,
            "paged_attention",
            scale,
            warm,
            lengths=[cut["length"]] * cut["batch"],
            page_size=self.page_tokens,
            kv_layout="HND",
            **self.model_dump(include={"q_heads", "kv_heads", "head_dim", "kv_dtype"}),
        )
        return {TIME: decode + _around_attention_ns(arch, self.batch * token)}


class PagedPrefill(Prefill):
    """Prefill attention, timed with the kernel that fills the cache."""

    stem = "attention_prefill_aiconfigurator"
    arch = "b200"

    def simulated(self, arch: Arch) -> Figures:
        new_bytes = 4 * self.batch * self.seq_len * self.kv_heads * self.head_dim
        return {TIME: self.attention_ns(arch) + _around_attention_ns(arch, new_bytes)}


class FlashInfer(Row):
    """One of FlashInfer's attention kernels. Keys and values of two widths run at their mean."""

    stem = "attention_ragged_flashinfer"
    arch = "b200"
    kind = "flashinfer"

    kv_lens: str
    q_heads: Few
    kv_heads: Few
    head_dim_qk: Few
    head_dim_v: Few
    causal: bool
    page_tokens: Annotated[int, Field(ge=0)]
    time_us: Positive

    def measured(self) -> Figures:
        return {TIME: self.time_us * 1e3}

    def simulated(self, arch: Arch) -> Figures:
        if not all(length.isdecimal() for length in self.kv_lens.split()):
            raise InputError(f"kv_lens must be whole numbers, not {self.kv_lens[:40]!r}")
        problem: dict[str, Any] = self.model_dump(include={"q_heads", "kv_heads"}) | {
            "lengths": [int(length) for length in self.kv_lens.split()],
            "head_dim": (self.head_dim_qk + self.head_dim_v) // 2,
        }
        if self.causal:
            return {TIME: time_ns(arch, "ragged_attention", **problem)}
        return {TIME: time_ns(arch, "paged_attention", page_size=self.page_tokens, **problem)}


TABLES = (Gemm, Decode, PagedPrefill, FlashInfer)
