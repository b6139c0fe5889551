"""Draws launches to measure, a JSON object to a line. Needs no GPU.

    python draw.py SEED COUNT > cases.jsonl      random launches of every family
    python draw.py studies SEED > cases.jsonl    random GEMMs, each under several configurations
    python draw.py default SEED > cases.jsonl    random GEMMs for cuBLAS, with no configuration
    python draw.py pressure > cases.jsonl        the register-pressure ladders
"""

import json
import random
import sys

rng = random.Random()
pick = rng.choice
SHARES = {"gemm": 24, "cublas": 7, "grouped_gemm": 7, "paged_attention": 18, "ragged_attention": 12,
          "tma_stream": 18, "copy": 5, "gather": 5, "transpose": 4}
WARM = 0.2
MOST_SMEM = 227 * 1024


def lengths(count, typical):
    kind = pick(["equal", "spread", "spread", "one long"])
    if kind == "equal":
        return [typical] * count
    values = [max(1, int(typical * rng.lognormvariate(-0.3, 0.8))) for _ in range(count)]
    return values if kind == "spread" else [max(1, n // 4) for n in values[1:]] + [4 * typical - 1]


def cublas():
    m, n, k = (pick([16, 64, 128, 256, 512, 1000, 2048, 3000, 4096, 8192]), pick([1024, 2048, 2560, 4096, 6144, 8192, 14336]),
               pick([256, 512, 1024, 2048, 4096, 8192, 14336]))
    return m * n * k <= 1 << 37 and {"m": m, "n": n, "k": k}


def gemm():
    problem, dtype = cublas(), pick(["bf16"] * 4 + ["fp8"])
    rows, columns = pick([(64, 64), (64, 128), (64, 256), (128, 64), (128, 128), (128, 128), (128, 256), (256, 128)])
    row_bytes, stages = pick([64, 128, 128, 256]), pick([2, 3, 4, 5])
    warps = 8 if rows * columns > 128 * 128 else pick([4, 8]) if rows == columns == 128 else 4
    return problem and stages * (rows + columns) * row_bytes < MOST_SMEM and problem | {
        "dtype": dtype, "block_m": rows, "block_n": columns, "block_k": row_bytes // (1 if dtype == "fp8" else 2),
        "stages": stages, "warps": warps, "group_m": pick([1, 8, 16]), "load": pick(["tma", "cp_async"])}


def grouped_gemm():
    rows, columns, warps = pick([(16, 128, 4), (32, 128, 4), (64, 128, 4), (128, 128, 8), (128, 256, 8)])
    sizes, n, k = lengths(pick([8, 32, 64]), pick([8, 32, 128, 512])), pick([1024, 1536, 2048, 4096]), pick([1024, 2048, 4096])
    return sum(sizes) * n * k <= rows << 30 and len(sizes) * n * k <= 1 << 28 and {
        "lengths": sizes, "n": n, "k": k, "block_m": rows, "block_n": columns, "block_k": 64, "stages": pick([3, 4]), "warps": warps}


def heads():
    q_heads, kv_heads = pick([(8, 1), (16, 2), (32, 8), (64, 8), (16, 16), (28, 4)])
    return {"q_heads": q_heads, "kv_heads": kv_heads, "head_dim": pick([32, 64, 64, 128, 128, 128, 256])}


def paged_attention():
    p = {"lengths": lengths(pick([1, 4, 8, 16, 32, 64, 128]), pick([512, 1024, 2048, 4096, 16384]))} | heads()
    p |= {"page_size": pick([1, 16, 16, 32, 64, 128, 256]), "kv_layout": pick(["NHD", "HND"]),
          "placement": pick(["shuffled", "shuffled", "sequential"]), "split_len": pick([0, 256, 512, 2048]),
          "block_n": pick([32, 64, 64, 128]), "stages": pick([2, 3, 3, 5]), "warps": 4}
    p["load"] = pick(["tma", "tma", "cp_async"]) if p["page_size"] % p["block_n"] == 0 else "cp_async"
    return sum(p["lengths"]) * p["kv_heads"] * p["head_dim"] <= 1 << 28 and p["block_n"] * p["head_dim"] <= 1 << 14 and p


def ragged_attention():
    p, rows = {"lengths": lengths(pick([2, 3, 4, 8, 16, 32]), pick([128, 256, 512, 1024, 2048]))} | heads(), pick([64, 128])
    p |= {"causal": pick([True, True, False]), "block_m": rows, "block_n": pick([32, 64, 64, 128]), "stages": pick([2, 3]),
          "warps": rows // 16, "load": pick(["tma", "cp_async"])}
    fits = 2 * p["head_dim"] * (rows + 2 * p["stages"] * p["block_n"]) < MOST_SMEM
    return fits and sum(n * n for n in p["lengths"]) * p["q_heads"] * p["head_dim"] <= 1 << 37 and p


def tma_stream():
    box_rows, box_cols, readers = pick([8, 16, 32, 64, 128, 256]), pick([16, 32, 64, 64, 64, 128, 256]), pick([1, 1, 1, 2, 2, 4])
    cols, megabytes, stages = pick([64, 256, 1024, 4096, 8192]), pick([4, 12, 20, 28, 36, 48, 64, 128, 256]), pick([1, 2, 3, 4, 6, 8])
    p = {"rows": (megabytes << 19) // cols, "cols": cols, "box_rows": box_rows, "box_cols": box_cols, "stages": stages,
         "ctas": pick([8, 32, 64, 132, 132, 132, 264]), "passes": max(pick([64, 256]) // megabytes, 1),
         "work_cycles": pick([0, 0, 256, 1024]), "readers": readers, "multicast": readers > 1 and pick([True, False])}
    box = 2 * box_rows * box_cols
    trips = p["passes"] * (megabytes << 20) * readers // (box * p["ctas"])
    whole = cols >= box_cols and p["rows"] % box_rows == 0 and box_rows >= 8 * readers
    return whole and 1024 <= box <= 32768 and stages * box <= 200 << 10 and trips <= 4000 and p


def copy():
    count, width, stride = 1 << rng.randint(15, 23), pick([4, 8, 16]), pick([1, 2, 3, 4, 8, 16, 32, 33])
    return count * width * stride <= 1 << 29 and {"count": count, "width": width, "stride": stride}


def gather():
    size = pick([32, 64, 96, 128, 256, 2048, 8192])
    return {"table_rows": (pick([4, 16, 40, 128, 1024]) << 20) // size, "rows": (pick([8, 32, 128]) << 20) // size, "row_bytes": size}


def transpose():
    return {"rows": pick([512, 1024, 2048, 4096]), "cols": pick([512, 2048, 3072, 4096, 8192]), "smem": pick(["plain", "padded", "xor"])}


def random_cases(seed, count):
    rng.seed(seed)
    for number in range(count):
        (family,), params = rng.choices(list(SHARES), list(SHARES.values())), None
        while not params:
            params = globals()[family]()
        yield {"id": f"{family}-{seed}-{number:03}", "family": family, "cache": "warm" if rng.random() < WARM else "cold", "params": params}


def pressure_cases():
    ladders = {4: [32, 48, 56, 64, 72, 80, 96, 128], 3: [64, 72, 80, 88, 104], 2: [96, 112, 120, 128, 136, 144, 160, 192]}
    steps = [(ctas, live, False) for ctas, lives in ladders.items() for live in lives] + [(4, 16, True), (4, 64, True)]
    for ctas, live, indexed in steps:
        params = {"live": live, "min_ctas": ctas, "indexed": indexed, "ctas": 1584, "trips": 64}
        yield {"id": f"{'array' if indexed else 'ladder'}-{ctas}-{live}", "family": "register_ladder", "cache": "cold", "params": params}
    for load in ("tma", "cp_async"):
        for cap in (255, 216, 200, 184, 176, 168, 160):
            params = {"m": 4096, "n": 4096, "k": 2048, "dtype": "bf16", "block_m": 128, "block_n": 128, "block_k": 64, "stages": 3,
                      "warps": 4, "group_m": 8, "load": load, "max_registers": cap}
            yield {"id": f"gemm-{load}-{cap}", "family": "gemm", "cache": "cold", "params": params}


def study_cases(seed, problems=16, each=12):
    rng.seed(seed)
    for number in range(problems):
        problem, tilings = None, []
        while not problem:
            problem = cublas()
        while len(tilings) < each:
            if (drawn := gemm()) and drawn["dtype"] == "bf16" and drawn | problem not in tilings:
                tilings.append(drawn | problem)
        for at, params in enumerate(tilings):
            yield {"id": f"study-{number:02}-{at:02}", "family": "gemm", "cache": "cold", "study": f"study-{number:02}", "params": params}


def default_cases(seed, count=60):
    rng.seed(seed)
    for number in range(count):
        problem = None
        while not problem:
            problem = cublas()
        yield {"id": f"default-{seed}-{number:02}", "family": "default_gemm", "cache": "warm" if number % 4 == 3 else "cold", "params": problem}


if __name__ == "__main__":
    named = {"pressure": pressure_cases, "default": default_cases, "studies": study_cases}.get(sys.argv[1])
    for case in named(*map(int, sys.argv[2:])) if named else random_cases(*map(int, sys.argv[1:3])):
        print(json.dumps(case))
