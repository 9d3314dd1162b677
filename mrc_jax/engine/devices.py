"""The devices of this machine: choosing them, naming them, and what they can hold."""

import importlib.util
import math
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np

from mrc_jax.base.memory import cpu_quota, host_memory
from mrc_jax.base.validation import InputError, device_name

#: A name such as "gpu:1", a device, or several of either. None is JAX's default.
DeviceChoice: TypeAlias = str | jax.Device | Sequence[str | jax.Device] | None


def resolve_devices(device: DeviceChoice) -> tuple[jax.Device, ...]:
    """Returns the local devices that a task may use.

    None means all of JAX's default kind, unless the host has set a default device. "gpu" means
    every GPU, "gpu:1" or a `jax.Device` means that one, and a list means each in it.
    """
    device = jax.config.values["jax_default_device"] if device is None else device
    if device is None:
        return tuple(_local_devices(None))
    if isinstance(device, jax.Device):
        return (device,)
    if isinstance(device, list | tuple) and device:
        chosen = tuple(dict.fromkeys(one for each in device for one in resolve_devices(each)))
        if len({one.platform for one in chosen}) > 1:
            raise InputError(f"device: several must be of one kind, got {device!r}")
        return chosen
    platform, index = device_name(device)
    devices = _local_devices(platform)
    if (index or 0) >= len(devices):
        raise InputError(f"device {device!r}: the last one is {platform}:{len(devices) - 1}")
    return tuple(devices) if index is None else (devices[index],)


def replace_devices_with_names(choice: DeviceChoice) -> DeviceChoice:
    """Returns `choice` with each `jax.Device` replaced by a name such as "gpu:1", for pickling."""

    def get_name(device: Any) -> Any:
        if not isinstance(device, jax.Device):
            return device
        return f"{device.platform}:{_local_devices(device.platform).index(device)}"

    return jax.tree.map(get_name, choice)


def _local_devices(platform: str | None) -> list[jax.Device]:
    try:
        return jax.local_devices(backend=platform)
    except (RuntimeError, AssertionError) as error:
        # JAX fails a bare assertion if JAX_PLATFORMS names only CUDA and there is no GPU.
        cause = str(error) or "no backend in JAX_PLATFORMS has a device; unset it"
        # JAX's CUDA build is a plugin. Where one is installed, installing it is no remedy.
        unknown = cause.startswith("Unknown backend") and platform != "cpu"
        if unknown and not importlib.util.find_spec("jax_plugins"):
            cause = "use device cpu, or for an NVIDIA GPU: pip install 'jax[cuda13]'"
        kind = platform.upper() if platform else "device"
        raise InputError(f"JAX can use no {kind} here: {cause}") from error


def describe(devices: Sequence[jax.Device]) -> str:
    """Returns the name by which results record their devices, such as "cpu:0,1"."""
    first, ids = devices[0], ",".join(str(device.id) for device in devices)
    return f"{first.platform}:{ids}" + (
        "" if first.platform == "cpu" else f" ({first.device_kind})"
    )


def device_memory(device: jax.Device) -> int:
    """Returns the bytes that a device can hold."""
    return (device.memory_stats() or {}).get("bytes_limit", host_memory())


def free_memory(device: jax.Device) -> int:
    """Returns those of them that no array is using, where the device can tell."""
    return device_memory(device) - (device.memory_stats() or {}).get("bytes_in_use", 0)


def is_cpu(device: jax.Device) -> bool:
    """Returns whether a device takes the CPU's code paths. Every such choice is made by this."""
    return device.platform == "cpu"


def multiplies_bytes(device: jax.Device) -> bool:
    """Whether it is a CPU with AVX-512 VNNI. Without that, bytes multiply no faster than floats."""
    show_config: Callable[..., Any] = np.show_config  # NumPy 2.0's annotations lack its mode.
    found = show_config(mode="dicts").get("SIMD Extensions", {}).get("found", ())
    return is_cpu(device) and "AVX512_ICL" in found  # Ice Lake's set includes VNNI.


def cores() -> int:
    """Returns how many cores this process may use."""
    pinned = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(pinned or 1, cpu_quota()))
