import datetime

from jaxkiln.config.table_merge import Layout
from jaxkiln.refresh.table_file import with_date, with_row

LAYOUT = Layout(("version",), "version")
TEXT = """\
# The file.

[[a]]
version = "2"
unread = [
  "x",  # ask NVIDIA
  "y",
]

# The other list.

[[b]]
id = 1
"""


def test_a_new_row_stays_clear_of_the_comments_of_others():
    last = with_row(TEXT, "a", LAYOUT, {"version": "10"})
    assert last == TEXT.replace("# The other", '[[a]]\nversion = "10"\n\n# The other')
    first = with_row(TEXT, "a", LAYOUT, {"version": "1"})
    assert first == TEXT.replace("[[a]]", '[[a]]\nversion = "1"\n\n[[a]]')


def test_filling_a_row_keeps_its_comments():
    edited = with_row(TEXT, "a", LAYOUT, {"version": "2", "x": {"k.l": True}, "unread": ["y"]})
    assert '"2"\n# ask NVIDIA\nx = { "k.l" = true }\nunread = ["y"]\n\n# The other' in edited


def test_the_date_is_replaced_or_added():
    day = datetime.date(2030, 1, 2)
    assert with_date("date = 2020-03-04 # kept\n", day) == "date = 2030-01-02 # kept\n"
    assert with_date("# kept\n", day) == "# kept\ndate = 2030-01-02\n"
