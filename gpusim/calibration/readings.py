"""Turns the probes' output into GPU parameters, and into launches for the fit."""

import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from gpusim.arch import Arch
from gpusim.arch.counters import TIME
from gpusim.arch.schema import LINE_BYTES
from gpusim.calibration.measurements import Measurement
from gpusim.calibration.probes import FORMAT, FORMAT_VERSION, MANIFEST, PROBES
from gpusim.calibration.replays import BOXES
from gpusim.support.diagnostics import InputError
from gpusim.support.files import check_version, read_json
from gpusim.support.files.documents import read_json_lines

_FAR = 1.3
"""A line in the other partition takes at least this many times as long."""
_LATENCY_STEPS = 64


class Probes:
    """A folder that `gpusim probe` wrote. What a failed probe would have given is left out."""

    def __init__(self, folder: Path) -> None:
        manifest = read_json(folder / MANIFEST)
        if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
            raise InputError(f"{folder / MANIFEST} was not written by gpusim probe")
        check_version(manifest.get("version"), FORMAT_VERSION, folder / MANIFEST)
        self._folder = folder
        gpu = manifest.get("gpu")
        self.gpu = str(gpu.get("name", "")) if isinstance(gpu, dict) else ""
        paths = [folder / f"{name}.jsonl" for name in PROBES]
        self._rows = [row for path in paths if path.is_file() for _, row in read_json_lines(path)]

    def readings(self, base: Arch) -> dict[str, Any]:
        """Return the parameters that the probes give directly, by arch key.

        Rates in L2 cycles use the L2 clock of `base`, which no probe can see.
        """
        found = {}
        for key, read in self._formulas(base).items():
            try:
                value = read()
            except LookupError:
                continue
            except (TypeError, AttributeError, ArithmeticError, ValueError):
                raise InputError(
                    f"{self._folder}: the measurements behind {key} are damaged"
                ) from None
            found[key] = float(f"{value:.4g}") if isinstance(value, float) else value
        return found

    def measurements(self) -> list[Measurement]:
        """Return the probes that are simulated as launches, to fit other parameters to."""
        try:
            return list(self._replays())
        except LookupError:
            return []
        except (TypeError, AttributeError, ArithmeticError, ValueError):
            raise InputError(f"{self._folder}: the latency measurements are damaged") from None

    def _formulas(self, base: Arch) -> dict[str, Callable[[], Any]]:
        """Return a function for each key, which raises LookupError if its probe is missing."""

        def device(field: str) -> Any:
            return self._all("device")[0][field]

        def cost(op: str, warps: int = 4) -> float:
            return float(self._all("cost", op=op, warps=warps)[0]["cycles"])

        def loads(where: str) -> list[float]:
            return list(map(float, self._all("load_latency", where=where)[0]["cycle_deciles"]))

        def rate(path: str, who: str, field: str = "gb_per_s") -> float:
            """Return the rate at which whole lines move from or to L2."""
            rows = self._all("bandwidth", path=path, who=who, row_bytes=128, level="l2", shared=0)
            return float(rows[0][field])

        def after_each_gpc() -> list[float]:
            return [loads(f"l2 after SM {row['sms'][0]}")[7] for row in self._all("gpc")]

        def sizes() -> list[int]:
            """Return each GPC's SMs. Those in no large cluster go to the smallest GPC."""
            counts = [len(row["sms"]) for row in self._all("gpc")]
            counts[counts.index(min(counts))] += device("sms") - sum(counts)
            return counts

        per_l2_cycle = 1e3 / base.l2.clock_mhz
        with_header = 1 + base.l2.fabric_header_bytes / LINE_BYTES
        return {
            "sm.count": lambda: device("sms"),
            "l2.size_bytes": lambda: device("l2_bytes"),
            "hbm.capacity_bytes": lambda: device("memory_bytes"),
            "hbm.clock_mhz": lambda: device("memory_khz") / 1e3,
            "hbm.bus_bits": lambda: device("bus_bits"),
            "clock.max_mhz": lambda: device("sm_khz") / 1e3,
            "gpc.sms": sizes,
            "gpc.spare_sms": lambda: device("sms") - sum(len(x["sms"]) for x in self._all("gpc")),
            "gpc.partition": lambda: [int(x > _FAR * loads("l2")[7]) for x in after_each_gpc()],
            "gpc.read_bytes": lambda: rate("tma_load", "gpc") * per_l2_cycle,
            "gpc.write_bytes": lambda: rate("store", "gpc") * per_l2_cycle,
            "gpc.sm_write_bytes": lambda: rate("store", "sm", "bytes_per_cycle"),
            "gpc.peer_latency": lambda: (cost("remote_load") - cost("shared_load")) / 2,
            "l1.latency": lambda: loads("l1")[0],
            "l2.fabric_latency_ns": lambda: self._ns(max(after_each_gpc()) - loads("l2")[5]),
            # Half of all stores cross the fabric, half of those each way, each with its header.
            "l2.fabric_bytes": lambda: rate("store", "all") * per_l2_cycle / 4 * with_header,
            "hbm.latency_ns": lambda: self._ns(loads("dram")[1] - loads("l2")[3]),
            "launch.cta_interval_ns": lambda: self._all("dispatch", smem_kib=0)[0]["ns_per_cta"],
            "launch.cta_latency": lambda: self._all("turnaround")[0]["cycles"],
            "issue.scalar": lambda: cost("scalar_x2") / 2,
            "issue.sync_per_warp": lambda: (cost("sync") - cost("sync", 1)) / 3,
            "issue.sync": lambda: (4 * cost("sync", 1) - cost("sync")) / 3,
            "issue.cluster_sync": lambda: cost("cluster_relaxed"),
            "issue.cluster_fence": lambda: cost("cluster_sync") - cost("cluster_relaxed"),
            "issue.fence": lambda: cost("proxy_fence"),
            "issue.shuffle": lambda: cost("shuffle"),
            "smem.latency": lambda: cost("shared_load"),
            "mbarrier.arrive": lambda: cost("mbarrier_arrive"),
            "mbarrier.wait": lambda: cost("mbarrier_wait"),
            "mbarrier.wake": lambda: cost("warp_ping_pong") / 2 - 2 * cost("mbarrier_arrive"),
            "mbarrier.diverged_wake": lambda: cost("ping_pong") / 2 - 2 * cost("mbarrier_arrive"),
            "tensor.latency": lambda: (4 * cost("wgmma_n64_wait") - cost("wgmma_n64_x4_wait")) / 3,
            "tensor.sync_latency": lambda: cost("mma_sync_chain"),
        }

    def _replays(self) -> Iterator[Measurement]:
        def row(cycles: float, cache: str, **params: Any) -> Measurement:
            name = " ".join(f"{key}={value}" for key, value in params.items())
            fields = {
                "id": f"{cache} {name}",
                "family": "probes",
                "workload": BOXES,
                "cache": cache,
            }
            return Measurement.model_validate(
                fields | {"params": params, "counters": {TIME: self._ns(cycles)}}
            )

        for x in self._all("tma_latency"):
            box = {"ctas": 1, "rows": x["rows"], "row_bytes": x["row_bytes"], "pitch": 2048}
            if x["rows"] <= 128:  # taller ones would not stay in L2
                yield row(
                    x["l2"] * _LATENCY_STEPS,
                    "warm",
                    **box,
                    steps=_LATENCY_STEPS,
                    stages=1,
                    along=False,
                )
        for ctas, stages in dict.fromkeys((x["ctas"], x["stages"]) for x in self._all("walk")):
            walks = self._all("walk", ctas=ctas, stages=stages)  # the pitch makes no difference
            box = {
                "ctas": ctas,
                "rows": walks[0]["rows"],
                "row_bytes": 128,
                "pitch": walks[0]["pitch"],
            }
            cycles = statistics.median(x["cycles"] for x in walks)
            yield row(cycles, "cold", **box, steps=walks[0]["steps"], stages=stages, along=True)

    def _ns(self, cycles: float) -> float:
        return float(cycles * 1e6 / self._all("device")[0]["sm_khz"])

    def _all(self, probe: str, **fields: Any) -> list[dict[str, Any]]:
        """Return a probe's rows that have these fields. Raises LookupError if there are none."""
        wanted = (fields | {"probe": probe}).items()
        if rows := [row for row in self._rows if all(row.get(k) == v for k, v in wanted)]:
            return rows
        raise LookupError(probe)
