"""The ways into the front end for machine code: CUDA C++, PTX and cubins, and their launches.

`toolkit` calls NVIDIA's compiler and assembler, and `code` chooses what a GPU runs, with the
kernel's `signature`. `launch` makes the workload. Its parameters and buffers come either from a
`description` in a file, or from the Python `arguments` of a `call` to `from_cuda`.
"""
