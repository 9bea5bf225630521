"""A script that prints the NVIDIA driver's status, device count and version as JSON."""

import ctypes
import json
import sys


def probe() -> dict[str, object]:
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
    }


if __name__ == "__main__":
    print(json.dumps(probe()))
