"""Ways to put a NumPy array into another library. Those not at hand skip their test."""

import pytest


def strict(array):
    import array_api_strict as xp

    return xp.asarray(array, device=xp.Device("device1"))  # It refuses a hidden transfer.


def torch_cpu(array):
    return pytest.importorskip("torch").asarray(array, copy=True)


def torch_gpu(array):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("no GPU")
    return torch.asarray(array, device="cuda")


def cupy(array):
    xp = pytest.importorskip("cupy")
    if not xp.cuda.is_available():
        pytest.skip("no GPU")
    return xp.asarray(array)


ON_A_DEVICE = (strict, torch_gpu, cupy)
