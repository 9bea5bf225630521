"""Run as a script by the wheels' Python: prints which of the given sources do not compile.

It reads a JSON object from names to texts, each character of which stands for one byte. This file
keeps to the Python versions that the oldest JAX runs on.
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
