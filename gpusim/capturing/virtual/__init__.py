"""Makes PyTorch and Triton see a GPU that is not there, and puts them back afterwards.

Tensors are ordinary ones of the device "cuda", whose pointers lead nowhere. So autograd, autocast
and Dynamo treat them as they would on a GPU, and only the kernels at the bottom are replaced.
"""

import contextlib
import warnings
from collections.abc import Iterator

from gpusim.capturing.recorder import Recorder
from gpusim.capturing.virtual import (
    attention,
    backend,
    cuda_api,
    dispatch,
    inductor,
    languages,
    streams,
    triton_driver,
)
from gpusim.capturing.virtual.device import VirtualDevice
from gpusim.capturing.virtual.patches import Patches


@contextlib.contextmanager
def gpu(recorder: Recorder) -> Iterator[None]:
    device = VirtualDevice(recorder)
    with Patches() as patches:
        # The compiler comes first, so that it is reset only after all else has been put back.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # A build for CUDA warns that its kernels are replaced.
            for part in (inductor, backend, cuda_api, streams, dispatch, attention, triton_driver):
                part.install(patches, device)
        languages.install(patches, device)
        yield
