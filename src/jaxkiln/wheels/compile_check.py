"""A script for the wheels' Python: prints which of the given sources do not compile.

It reads a JSON object that maps file names to their bytes, decoded as Latin-1. This file must run
on every Python version that the oldest supported JAX runs on.
"""

import json
import sys
import warnings


def main() -> None:
    warnings.simplefilter("ignore")
    errors = {}
    for name, text in json.load(sys.stdin).items():
        try:
            compile(text.encode("latin-1"), name, "exec", dont_inherit=True)
        except SyntaxError as error:
            errors[name] = f"line {error.lineno}: {error.msg}"
        except (ValueError, RecursionError, MemoryError) as error:
            errors[name] = str(error)
    json.dump(errors, sys.stdout)


if __name__ == "__main__":
    main()
