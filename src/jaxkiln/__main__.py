"""`python -m jaxkiln`, which is what `./kiln` runs."""

from jaxkiln.cli.program import main_with_tasks_file

main_with_tasks_file()
