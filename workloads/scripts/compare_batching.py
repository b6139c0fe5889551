"""Four ways to batch prompts of 12, 1023 and 7 tokens: waste in arithmetic, bytes and time."""

import gpusim

results = {
    batching: gpusim.simulate(
        gpusim.workload("ragged_attention", lengths=[12, 1023, 7], batching=batching), "h100"
    )
    for batching in ("packed", "bucketed", "padded", "power_of_two")
}
fastest = min(result.time_us for result in results.values())

print("\nRagged attention over lengths [12, 1023, 7] on h100 (times and bytes are estimates)")
print(f"{'batching':14}{'wasted FLOP':>13}{'wasted bytes':>14}{'time':>11}{'against best':>14}")
for batching, result in results.items():
    waste = result.waste
    print(
        f"{batching:14}{waste.wasted_flops_share:13.0%}{waste.wasted_bytes_share:14.0%}"
        f"{result.time_us:8.1f} us{result.time_us / fastest:13.2f}x"
    )
print(f"Packed: {results['packed'].accuracy}.")
