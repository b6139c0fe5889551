"""A CUDA C++ kernel that gathers rows through a page table (needs the cuda extra)."""

import numpy as np

import gpusim

SOURCE = """
#include <cuda_bf16.h>

// A CTA copies one page of a cache, 16 B a thread at a time.
__global__ void gather_pages(const __nv_bfloat16 *cache, const int *page_table,
                             __nv_bfloat16 *out, int page_elements) {
    size_t page = page_table[blockIdx.x];
    const uint4 *from = (const uint4 *)(cache + page * page_elements);
    uint4 *to = (uint4 *)(out + (size_t)blockIdx.x * page_elements);
    for (int i = threadIdx.x; i < page_elements / 8; i += blockDim.x)
        to[i] = from[i];
}
"""


@gpusim.kernel
def launch(arch, pages=512, page_elements=4096, threads=128):
    cache = ((4 * pages, page_elements), "bf16")
    page_table = np.random.default_rng(0).permutation(4 * pages)[:pages].astype("int32")
    out = ((pages, page_elements), "bf16")
    arguments = cache, page_table, out, page_elements
    return gpusim.from_cuda(SOURCE, "gather_pages", pages, threads, *arguments)
