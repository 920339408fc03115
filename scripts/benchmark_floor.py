"""How far a training step on the CPU is above what its operations and bytes must take.

Operations are priced at the rate of a large bf16 matrix product. Bytes are those kept for the
backward pass, written once and read once, at the rate of a large copy.
"""

import time

import timm
import torch
from torch.utils.flop_counter import FlopCounterMode

from octdl.memory import tune_allocator
from octdl.networks.resnet import StripResNet


def quickest_s(work, repeats):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def measure(name, network, shape, repeats, flops_per_s, bytes_per_s):
    images, kept = torch.rand(shape).contiguous(memory_format=torch.channels_last), {}
    network.to(memory_format=torch.channels_last)

    def step():
        with torch.autocast("cpu", torch.bfloat16):
            network(images).sum().backward()

    def keep(tensor):
        kept[tensor.data_ptr()] = tensor.nbytes
        return tensor

    # The counter overrates the backward pass of grouped convolutions, so it is taken as twice this.
    with (
        FlopCounterMode(display=False) as counter,
        torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x),
        torch.autocast("cpu", torch.bfloat16),
    ):
        network(images)
    floors = 3 * counter.get_total_flops() / flops_per_s, 2 * sum(kept.values()) / bytes_per_s
    taken = quickest_s(step, repeats)
    cells = " | ".join(f"{1000 * x / len(images):.2f}" for x in (*floors, taken))
    print(f"| `{name}` | {cells} | {taken / max(floors):.1f}x |")
    with torch.profiler.profile() as profile:
        step()
    costs = {x.key: x.self_cpu_time_total for x in profile.key_averages()}
    for key in sorted(costs, key=costs.get, reverse=True)[:6]:
        print(f"    {costs[key] / sum(costs.values()):.0%} {key}")


def main():
    square, block = torch.rand(2048, 2048).bfloat16(), torch.rand(2**26)
    target = block.clone()
    flops_per_s = 2 * 2048**3 / quickest_s(lambda: square @ square, 10)
    bytes_per_s = 2 * block.nbytes / quickest_s(lambda: target.copy_(block), 5)
    print(f"{flops_per_s / 1e9:.0f} GFLOP/s, {bytes_per_s / 1e9:.0f} GB/s\n")
    print("| Network | Operations, ms per image | Bytes | Performance | Above the floor |")
    tune_allocator()  # before torch makes its first tensor
    measure("resnet", StripResNet(2), (32, 1, 256, 128), 15, flops_per_s, bytes_per_s)
    xception = timm.create_model("legacy_xception", num_classes=2)
    measure("xception", xception, (24, 3, 299, 299), 4, flops_per_s, bytes_per_s)


if __name__ == "__main__":
    main()
