import ast
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from jaxkiln.config import locks, values
from jaxkiln.config.loading import load_request, value_of
from jaxkiln.util.errors import InputError
from tests.support.project import REPOSITORY


@pytest.fixture
def profile(tmp_path, monkeypatch):
    """Writes configs/mine.toml in the current folder, and loads it."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "configs").mkdir()

    def load(text, **flags):
        (tmp_path / "configs/mine.toml").write_bytes(text if type(text) is bytes else text.encode())
        return load_request({"profile": "mine", **flags})

    return load


def test_a_flag_overrides_a_variable_which_overrides_the_profile(profile, monkeypatch):
    text = 'ref = "main"\njobs = 1\n'
    assert profile(text).tools.jobs == 1
    monkeypatch.setenv("JAXKILN_JOBS", "2")
    assert profile(text).tools.jobs == 2
    assert profile(text, jobs="3").tools.jobs == 3


def test_cpu_and_cuda_each_override_the_layer_below(profile):
    request = profile('ref = "main"\ncuda = "12.4.0"\ncompute = [8.6]', cpu=True)
    assert (request.gpu.cuda, request.gpu.compute) == (None, ())
    assert profile('ref = "main"\ncpu = true', cuda="12.4.0").gpu.cuda == "12.4.0"


def test_a_bare_number_keeps_its_digits(profile):
    request = profile('\ufeffref = "main"\r\ncuda = 12.10\r\npython = 3.10\r\n')
    assert (request.gpu.cuda, request.tools.python) == ("12.10", "3.10")


CLEAN = """ref = "main"
cuda = "12.4.0"
cudnn = "9"
compute = "sm_86"
python = "3.13t"
toolkit = "local"
enable_xla = false
remote_cache = "grpc://cache"
"""


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.upper().replace("MAIN", "main").replace("//CACHE", "//cache"),
        CLEAN.replace("_xla", "-xla").replace("_cache", "-cache").rstrip(),
        CLEAN.replace('"9"', "9").replace('"sm_86"', "8.6"),
        CLEAN.replace('"sm_86"', "[86]"),
        CLEAN.replace('"12.4.0"', "12.4.0  # ours").replace('"local"', "local"),
        CLEAN.replace("false", "False").replace("\n", "\r\n"),
    ],
    ids=["utf-16", "capitals", "hyphens", "numbers", "list", "no-quotes", "python-false"],
)
def test_common_slips_in_a_profile_are_tolerated(profile, saved):
    assert profile(saved) == profile(CLEAN)


@pytest.mark.parametrize("ref", ["0.4", "0.40", "0.4.35", "1471702", "1471e02", "0147170"])
def test_a_bare_ref_is_the_text_that_was_typed(profile, ref):
    assert profile(f"ref = {ref}").profile_ref.ref == ref


@pytest.mark.parametrize(
    ("file", "typed", "name"),
    [
        ("Lab.TOML", "lab", "Lab"),
        ("lab.toml", "LAB.Toml", "lab"),
        ("bu\u0308ro.toml", "büro", "büro"),
        ("cpu.TOML", "cpu", "cpu"),
    ],
)
def test_a_profiles_name_in_any_case_has_one_lock(profile, tmp_path, file, typed, name):
    (tmp_path / "configs" / file).write_text('ref = "mine"')
    request = load_request({"profile": typed})
    assert (request.profile, request.profile_ref.ref) == (name, "mine")
    assert locks.file_of(name) == tmp_path / f"configs/{name}.lock"


def test_two_profiles_that_differ_in_case_alone(profile, tmp_path):
    for name in ("Lab", "LAB"):
        (tmp_path / f"configs/{name}.toml").write_text(f'ref = "{name}"')
    assert load_request({"profile": "Lab"}).profile_ref.ref == "Lab"
    with pytest.raises(InputError, match=r"LAB\.toml or .*Lab\.toml"):
        load_request({"profile": "lab"})


def test_a_folder_may_have_any_kind_of_space(profile, tmp_path):
    assert profile(CLEAN, out="à\u00a0b c").out == tmp_path / "à\u00a0b c"


@pytest.mark.parametrize("emoji", ["\U0001f469\u200d\U0001f52c", "\U0001fae9", "\u26a0\ufe0f"])
def test_a_description_may_have_any_emoji(profile, emoji):
    assert profile(f'description = "Ours {emoji}"\n{CLEAN}') == profile(CLEAN)


WORDS = st.lists(st.sampled_from([*"0129.,-_~/:@[ vtgb", "sm_", "3.", "file://", "9" * 400]))


@pytest.mark.parametrize("parser", ["version", "pythons", "compute", "size", "store", "program"])
@settings(max_examples=100)
@given(WORDS.map("".join))
@example("9" * 400)
@example("file://[")
def test_a_value_is_taken_or_refused_in_our_own_words(parser, typed):
    try:
        assert getattr(values, parser)(typed) is not None
    except ValueError as error:
        assert str(error).startswith(("it must", "no user"))


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("ref = “main”", "not valid TOML"),
        ('ref = "main"\ncuda = 12.4.0 or so', "line 2"),
        ('ref = "main"\ncuda = "12.4"\nCUDA = "12.6"', "both 'cuda' and 'CUDA'"),
        ('[build]\nref = "main"', "section 'build'"),
        ('ref = "main"\nCuda-Pth = "/x"', "Did you mean 'cuda_path'"),
        ('ref = "main"\npython = 3', "such as 3.12"),
        ('ref = "main"\nout = "~nobody-here/x"', "no user has"),
        ('format = "2"\nref = "main"', "formats up to 1"),
        pytest.param("ref = " + "[" * 5000, "not valid TOML", id="nested"),
        pytest.param('ref = "main"' + "\n" * 10**6, "limit of 1 MB", id="large"),
        (b'ref = "\xff"', "not valid TOML"),
        ('ref = "main"\ncudaa = "12.4"', "Did you mean 'cuda'"),
        ('cuda = "12.4"', "which revision"),
        ("ref = [1]", "text in quotes"),
        ('ref = "main"\nnative = "binary"', "source or prebuilt"),
        ('format = 2\nref = "main"', "formats up to 1"),
    ],
)
def test_a_malformed_profile_is_refused(profile, text, says):
    with pytest.raises(InputError, match=says) as caught:
        profile(text)
    assert caught.value.cause == "bad-profile" and "mine.toml" in caught.value.message


@pytest.mark.parametrize(
    "flags",
    [
        {"cuda": "twelve"},
        {"cuda": ""},
        {"cuda": "12.4.0; reboot"},
        {"cpu": True, "cuda": "12.4.0"},
        {"profile": "cpu", "cudnn": "9.5.0"},
        {"profile": "../default"},
        {"profile": "defualt"},
        {"jobs": "0"},
        {"jobs": "many"},
        {"compute": "ampere"},
        {"python": "2.7"},
        {"python": "3.12,2.7"},
        {"python": ","},
        {"ref": "--upload-pack=x"},
        {"ref": "main~1"},
        pytest.param({"ref": "1." + "9" * 4400}, id="long-ref"),
        {"source": "--upload-pack=x"},
        {"bazel_options": ["--"]},
        {"amdgpu_targets": "gfx90a;$(id)", "rocm": "6"},
        {"bazel_options": ["//some:target"]},
        {"bazel_options": ["--copt=a\n--copt=b"]},
        {"bazel_options": ["--repo_env=ML_WHEEL_TYPE=custom"]},
    ],
    ids=str,
)
def test_a_bad_flag_is_refused(flags):
    with pytest.raises(InputError):
        load_request(flags)


def test_capabilities_are_normalized_to_the_sm_form():
    typed = "8.6, 86 SM_80,10.0;compute_120,9.0a"
    assert values.compute(typed) == ("sm_86", "sm_80", "sm_100", "compute_120", "sm_90a")


def test_compute_takes_the_names_of_gpus_from_every_layer(profile, monkeypatch):
    text = 'ref = "main"\ncuda = 12\ncompute = ["H100", 8.6, "GH200"]'
    assert profile(text).gpu.compute == ("sm_90", "sm_86")
    monkeypatch.setenv("JAXKILN_COMPUTE", "RTX 3060, a100")
    assert profile(text).gpu.compute == value_of("compute", {}) == ("sm_86", "sm_80")
    assert profile(text, compute="7.5 compute_80,B200").gpu.compute == (
        "sm_75",
        "compute_80",
        "sm_100",
    )
    with pytest.raises(InputError, match="'H101' is not a GPU in our tables"):
        profile(text, compute="8.6,H101")


def test_python_takes_a_list_and_a_path_with_a_comma(profile, tmp_path, monkeypatch):
    assert profile('ref = "main"\npython = [3.10, "3.13t"]').pythons == ("3.10", "3.13-ft")
    (path := tmp_path / "a,b").touch()
    for typed, one in ((str(path), str(path)), ("3.12,python3.12,", "3.12")):
        request = profile('ref = "main"', python=typed)
        assert (request.tools.python, request.pythons) == (one, ())
    monkeypatch.setenv("JAXKILN_PYTHON", f"3.12, {path},3.13")
    each = profile('ref = "main"').for_each_python()
    assert [request.tools.python for request in each] == ["3.12", str(path), "3.13"]
    assert value_of("python", {}) is None  # so that `verify` takes the set's own


def test_a_remedy_explains_the_setting_and_none_points_to_a_page():
    with pytest.raises(InputError) as refusal:
        load_request({"toolkit": "banana"})
    assert "local to use an installed toolkit" in refusal.value.remedy
    for file in (REPOSITORY / "src").rglob("*.py"):
        tree = ast.parse(file.read_text("utf-8"))
        docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        texts = [n for n in ast.walk(tree) if isinstance(n, ast.Constant) and n not in docstrings]
        assert not [n.value for n in texts if re.search(r"\bdocs/[\w-]+\.md", str(n.value))], file
