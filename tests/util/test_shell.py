"""A printed script runs the commands that it was made from."""

import json
import subprocess
import sys

from jaxkiln.util.command import Command
from jaxkiln.util.shell import Step, script

SHOW = "import json, os, sys; print(json.dumps([os.getcwd(), sys.argv[1:], dict(os.environ)]))"
AWKWARD = ["it's", "'a=1' 'b=2'", "it's $HOME `id` !", "two words", "*", "", "--x=" + "y" * 90]


def test_a_pasted_script_gives_each_command_its_folder_words_and_variables(tmp_path):
    (other := tmp_path / "an other").mkdir()
    argv = (sys.executable, "-ISc", SHOW, *AWKWARD)
    commands = [
        Command(argv, tmp_path, {"SHARED": "'a' 'b'", "DIFFERS": "1", "OWN": "$x"}),
        Command(argv, other, {"SHARED": "'a' 'b'", "DIFFERS": "2"}),
        Command(argv, other, {"SHARED": "'a' 'b'", "DIFFERS": "2"}),
    ]
    text = script([Step("One", commands[:1]), Step("Two"), Step("Three", commands[1:], True)])
    assert text.count("SHARED") == 1 and text.startswith("# Environment of steps 1 and 3\n")
    printed = subprocess.run(["sh", "-e"], input=text, text=True, capture_output=True, check=True)
    for command, line in zip(commands, printed.stdout.splitlines(), strict=True):
        folder, words, env = json.loads(line)
        assert (folder, words) == (str(command.cwd), AWKWARD)
        assert {
            name: env[name] for name in ("SHARED", "DIFFERS", "OWN") if name in env
        } == command.env


def test_long_commands_are_broken_at_80_columns(tmp_path):
    text = script(
        [Step("One", [Command(("tool", *["--an-option=value"] * 20), tmp_path.parents[-1])])]
    )
    assert 70 < max(map(len, text.splitlines())) <= 80
