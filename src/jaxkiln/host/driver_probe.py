"""A script that prints the NVIDIA driver's status, devices and version as JSON."""

import ctypes
import json
import sys
import uuid


def probe(*, with_uuids: bool) -> dict[str, object]:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError as error:
        return {"missing": str(error)}
    status = driver.cuInit(0)
    name, devices, version = ctypes.c_char_p(), ctypes.c_int(), ctypes.c_int()
    driver.cuGetErrorName(status, ctypes.byref(name))
    driver.cuDeviceGetCount(ctypes.byref(devices))
    driver.cuDriverGetVersion(ctypes.byref(version))
    return {
        "status": status,
        "error": (name.value or b"an error").decode(),
        "devices": devices.value,
        "version": version.value,
        "uuids": [device_uuid(driver, n) for n in range(devices.value)] if with_uuids else [],
    }


def device_uuid(driver: ctypes.CDLL, ordinal: int) -> str:
    device, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
    driver.cuDeviceGet(ctypes.byref(device), ordinal)
    driver.cuDeviceGetUuid(raw, device)
    return f"GPU-{uuid.UUID(bytes=raw.raw)}"


if __name__ == "__main__":
    print(json.dumps(probe(with_uuids="--uuids" in sys.argv)))
