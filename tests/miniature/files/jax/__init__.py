import ctypes
from pathlib import Path

import jaxlib

_library = ctypes.CDLL(str(Path(jaxlib.__file__).with_name("libsolver.so")))


def xla_level():
    return _library.xla_level()


def singular_values(diagonal):
    array = ctypes.c_double * len(diagonal)
    out = array()
    _library.singular_values(len(diagonal), array(*diagonal), out)
    return list(out)
