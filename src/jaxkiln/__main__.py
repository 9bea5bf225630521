"""`python -m jaxkiln`."""

from jaxkiln.cli.program import main

main()
