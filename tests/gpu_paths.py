"""Makes a CPU run the code paths of a GPU, with smaller batches: `pytest --gpu-paths`."""

from jax import lax

from mrc_jax.engine import devices, plan


def select_gpu_paths():
    """Selects the GPU's batch plan, transfers and `platform_dependent` branches in this process."""
    devices.is_cpu = lambda device: False
    plan._GPU = plan._GPU._replace(entries=2**19, long_entries=2**21, uploaded_entries=2**19)
    lax.platform_dependent = lambda *operands, default, **branches: default(*operands)
