"""What ptxas makes of an expression computes the value that NumPy does."""

import numpy as np
from numpy import float32, int8, int16, int32, int64, uint8, uint16, uint32, uint64
from sass_support import check, cubin, on_each_gpu

THREADS = 128
EDGES = [0, 1, 2, 31, 32, 63, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**63 - 1, 2**63 + 1, 2**64 - 1]

_random = np.random.default_rng(0)
INPUTS = _random.integers(0, 2**64, (3, THREADS), uint64)
INPUTS[:, :32] >>= _random.integers(0, 64, (3, 32), uint64)
INPUTS[:, 32:96] = _random.choice(np.array(EDGES, uint64), (3, 64))
A, B, C = INPUTS
a, b, c = INPUTS.astype(uint32)
SA, SB, _ = INPUTS.astype(int64)
sa, sb, sc = INPUTS.astype(int32)
f = (sa >> 8).astype(float32) / 64
g = (sb >> 20).astype(float32) / 4
lane = np.arange(THREADS) % 32

PROLOGUE = """
KERNEL k(CHECKED(u64)) {
  int row = 0, lane = threadIdx.x % 32;
  u64 A = in[THREAD], B = in[THREADS + THREAD], C = in[2 * THREADS + THREAD];
  i64 SA = A, SB = B;
  u32 a = A, b = B, c = C;
  int sa = a, sb = b, sc = c;
  float f = (sa >> 8) / 64.f, g = (sb >> 20) / 4.f;
"""


def each(function, *arrays):
    """Apply a function of Python's integers, for what NumPy's would overflow in."""
    return np.array([function(*map(int, x)) % 2**64 for x in zip(*arrays, strict=True)], uint64)


def quotient(x, y):
    return (x - np.fmod(x, y)) // y


def of_lane(values, source):
    return values[np.arange(THREADS) - lane + source]


def by_warp(function, values):
    return np.repeat(function(values.reshape(-1, 32), axis=1), 32)


def ballot(holds):
    return by_warp(np.sum, holds.astype(int64) << lane)


def bytes_of(words, dtype):
    return np.ascontiguousarray(words).view(dtype).reshape(THREADS, -1).astype(int64)


def holds_for_all(cases, gpu):
    body = "".join(f"  EXPECT({expression});\n" for expression in cases)
    check(cubin(f"{PROLOGUE}{body}}}", gpu), "k", gpu, INPUTS, cases, block=THREADS)


@on_each_gpu
def test_integers(gpu):
    pair = b.astype(uint64) << 32 | a
    cases = {
        "a + b - c": a + b - c,
        "-a - b": -a - b,
        "a * b + c": a * b + c,
        "(a << 5) - b": (a << 5) - b,
        "A + B + C": A + B + C,
        "A - B - C": A - B - C,
        "-A": -A,
        "A * B + C": A * B + C,
        "A * 8 + B": A * 8 + B,
        "B - A * 16": B - A * 16,
        "(i64)sa * 4 + SB": sa.astype(int64) * 4 + SB,
        "(i64)sa * sb + C": (sa.astype(int64) * sb).astype(uint64) + C,
        "__umulhi(a, b)": a.astype(uint64) * b >> 32,
        "__mulhi(sa, sb)": sa.astype(int64) * sb >> 32,
        "__umul64hi(A, B)": each(lambda x, y: x * y >> 64, A, B),
        "__mul64hi(SA, SB)": each(lambda x, y: x * y >> 64, SA, SB),
        "a / (b | 1)": a // (b | 1),
        "a % (b | 1)": a % (b | 1),
        "(sa >> 1) / (sb | 1)": quotient(sa >> 1, sb | 1),
        "(sa >> 1) % (sb | 1)": np.fmod(sa >> 1, sb | 1),
        "sa / 7": quotient(sa, 7),
        "A / (B | 1)": A // (B | 1),
        "A % (C | 1)": A % (C | 1),
        "(SA >> 1) / (SB | 1)": quotient(SA >> 1, SB | 1),
        "SA % 1000": np.fmod(SA, 1000),
        "A / 7": A // 7,
        "(u16)((u16)a / (u16)(b | 1))": a.astype(uint16) // (b | 1).astype(uint16),
        "(u8)((u8)a % (u8)(b | 1))": a.astype(uint8) % (b | 1).astype(uint8),
        "a << (b & 31)": a << (b & 31),
        "sa >> (b & 31)": sa >> (sb & 31),
        "A << (b & 63)": A << (B & 63),
        "A >> (b & 63)": A >> (B & 63),
        "SA >> (b & 63)": SA >> (SB & 63),
        "__funnelshift_l(a, b, c)": pair << (C & 31) >> 32,
        "__funnelshift_rc(a, b, c)": (pair >> np.minimum(c, 32)).astype(uint32),
        "(a < b) + 2 * (sa <= sb) + 4 * (a == c)": (a < b) + 2 * (sa <= sb) + 4 * (a == c),
        "(A < B) + 2 * (SA >= SB) + 4 * (A != C)": (A < B) + 2 * (SA >= SB) + 4 * (A != C),
        "a > b ? A : C": np.where(a > b, A, C),
        "min(a, b)": np.minimum(a, b),
        "max(sa + sb, sc)": np.maximum(sa + sb, sc),
        "min(min(sa, sb), sc)": np.minimum(np.minimum(sa, sb), sc),
        "max(min(sa, sb), 0)": np.maximum(np.minimum(sa, sb), 0),
        "max(A, B)": np.maximum(A, B),
        "min(SA, SB)": np.minimum(SA, SB),
        "(short)a < (short)b ? (short)a : (short)b": np.minimum(a.astype(int16), b.astype(int16)),
        "(u16)a > (u16)b ? (u16)a : (u16)b": np.maximum(a.astype(uint16), b.astype(uint16)),
        "abs(sa >> 1)": abs(sa >> 1),
        "llabs(SA >> 1)": abs(SA >> 1),
        "__sad(sa >> 2, sb >> 2, c)": abs((sa >> 2) - (sb >> 2)).astype(uint32) + c,
        "a & b ^ ~c": a & b ^ ~c,
        "(signed char)(a >> 8)": (a >> 8).astype(int8),
        "sa << 7 >> 20": sa << 7 >> 20,
        "a & (1u << (b & 31)) - 1": a & (1 << (b & 31)) - 1,
        "__popcll(A)": each(int.bit_count, A),
        "__clzll(A)": 64 - each(int.bit_length, A),
        "__ffs(a)": each(int.bit_length, a & -a),
        "__brev(a)": each(lambda x: int(f"{x:032b}"[::-1], 2), a),
        "__byte_perm(a, b, c & 7 | 0x3210 & ~15)": a & 0xFFFFFF00 | pair >> 8 * (c & 7) & 255,
        "dot(a, b, c)": (bytes_of(a, uint8) * bytes_of(b, int8)).sum(1).astype(uint32) + c,
    }
    holds_for_all(cases, gpu)


@on_each_gpu
def test_floats_and_other_lanes(gpu):
    odd = lane % 2 == 1
    cases = {
        "__float_as_uint(a)": a.astype(float32).view(uint32),
        "__float_as_uint(sa)": sa.astype(float32).view(uint32),
        "__float_as_uint(SA >> 12)": (SA >> 12).astype(float32).view(uint32),
        "__float_as_uint((short)a)": a.astype(int16).astype(float32).view(uint32),
        "__float_as_uint((u8)(a >> 8))": (a >> 8).astype(uint8).astype(float32).view(uint32),
        "(int)f": f.astype(int32),
        "(i64)(f * 65536)": (f * 65536).astype(int64),
        "__float2int_rn(f)": np.rint(f).astype(int32),
        "(int)(floorf(f) * g)": (np.floor(f) * g).astype(int32),
        "(int)(ceilf(g) * 3)": (np.ceil(g) * 3).astype(int32),
        "(int)(f - g)": (f - g).astype(int32),
        "(int)fmaxf(fabsf(f), -g)": np.maximum(abs(f), -g).astype(int32),
        "(int)fminf(fminf(f, g), lane)": np.minimum(np.minimum(f, g), lane).astype(int32),
        "(int)(__saturatef(g) * 4)": (np.clip(g, 0, 1) * 4).astype(int32),
        "(int)(f * 0.5f * g)": (f * 0.5 * g).astype(int32),
        "(int)((f + 0.5f) / (lane + 1))": ((f + 0.5) / (lane + 1).astype(float32)).astype(int32),
        "(int)sqrtf(fabsf(f))": np.sqrt(abs(f)).astype(int32),
        "(f < g) + 2 * (f >= 1.5f)": (f < g) + 2 * (f >= 1.5),
        "__shfl_sync(~0, A, b)": of_lane(A, b % 32),
        "__shfl_sync(~0, a, 3, 8)": of_lane(a, lane & 24 | 3),
        "__shfl_up_sync(~0, a, 3)": of_lane(a, np.where(lane >= 3, lane - 3, lane)),
        "__shfl_down_sync(~0, a, 5, 16)": of_lane(a, np.where(lane % 16 < 11, lane + 5, lane)),
        "__shfl_xor_sync(~0, a, 9)": of_lane(a, lane ^ 9),
        "__ballot_sync(~0, a < b)": ballot(a < b),
        "__any_sync(~0, a == 31)": by_warp(np.any, a == 31),
        "__all_sync(~0, a != 32)": by_warp(np.all, a != 32),
        "lane % 2 ? __ballot_sync(0xaaaaaaaa, a < b) : 0": odd * ballot(odd & (a < b)),
        "__reduce_add_sync(~0, a)": by_warp(np.sum, a).astype(uint32),
        "__reduce_min_sync(~0, sa)": by_warp(np.min, sa),
        "__reduce_max_sync(~0, a)": by_warp(np.max, a),
        "__reduce_xor_sync(~0, a)": by_warp(np.bitwise_xor.reduce, a),
        "__match_any_sync(~0, A)": sum((of_lane(A, x) == A).astype(int64) << x for x in range(32)),
        "__match_all_sync(~0, THREAD / 48, &sc)": np.repeat(
            [2**32 - 1, 0, 2**32 - 1, 2**32 - 1], 32
        ),
    }
    holds_for_all(cases, gpu)
