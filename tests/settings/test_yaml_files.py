"""The one reader of YAML: what it accepts, and its messages with the file and the line."""

from pathlib import Path

import pytest

from sotarl import UserError
from sotarl.common.config.yaml_files import MAX_BYTES, MAX_DEPTH, read_yaml

ALIASES = "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 10)}]\n" for level in range(1, 12)
)
DEEP_ALIASES = "a0: &a0 [x]\n" + "".join(f"a{level}: &a{level} [*a{level - 1}]\n" for level in range(1, 99))
REFUSED = {
    "empty": (b"", "line 1: the file is empty"),
    "only a comment": (b"# nothing\n", "line 1: the file is empty"),
    "tab": (b"env:\n\tname: x\n", "line 2: YAML does not allow a tab"),
    "no-break space": ("env:\n\xa0\xa0name: x\n".encode(), "line 2: this has a no-break space"),
    "repeated key": (b"env:\n  name: x\nseed: 1\nenv:\n  task: y\n", "line 4: the key env is here twice"),
    "open bracket": (b"seed: 1\nsizes: [64, 64\nlr: 1\n", "line 3: .* from line 2"),
    "a list": (b"- seed: 1\n", "line 1: it should hold lines of the form 'key: value'"),
    "overrides": (b"seed=1\noptim.lr=2\n", "line 1: it should hold lines of the form 'key: value'"),
    "two documents": (b"seed: 1\n---\nseed: 2\n", "line 3: a second document"),
    "octal": (b"seed: 010\n", "line 1: YAML would not read 010 as it looks"),
    "base 60": (b"stop:\n  minutes: 1:30\n", "line 2: YAML would not read 1:30 as it looks"),
    "nested aliases": (ALIASES.encode(), r"line \d+: .*20,000 values"),
    "deep aliases": (DEEP_ALIASES.encode(), r"line \d+: .*20 levels"),
    "an alias of itself": (b"a: &a [*a]\n", "line 1: .*20 levels"),
    "3,000 levels": (b"a: " + b"[" * 3000 + b"]" * 3000, "20 levels"),
    "21 levels": (b"a: " + b"[" * 20 + b"]" * 20, "line 1: .*20 levels"),
    "a long list": (b"a: [" + b"1," * 20_001 + b"}", "line 1: .*20,000 values"),
    "too large": (b"#" * MAX_BYTES + b"\n", "1,000,000 bytes"),
    "zeros": (b"\0" * 64, "not text"),
    "Latin-1": ("name: é\n".encode("latin-1"), "Save it as UTF-8"),
    "a Python object": (
        b"a: !!python/object/apply:os.getcwd []\n",
        "line 1: could not determine a constructor",
    ),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_a_bad_file_is_named_with_its_line(content, message):
    Path("file.yaml").write_bytes(content)
    with pytest.raises(UserError, match=f"^file.yaml.*{message}"):
        read_yaml(Path("file.yaml"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_are_read_as_they_look(encoding):
    text = (
        "---\r\na: &sizes [1_000, 1e-3]\r\nb: *sizes\r\nname: é\r\nday: 2024-01-02\r\nseed: ${a}\r\n---\r\n"
    )
    Path("file.yaml").write_bytes(text.encode(encoding))
    expected = {"a": [1000, 0.001], "b": [1000, 0.001], "name": "é", "day": "2024-01-02", "seed": "${a}"}
    read_yaml(Path("file.yaml"))["a"].clear()
    assert read_yaml(Path("file.yaml")) == expected


def test_the_deepest_file_that_is_allowed():
    Path("file.yaml").write_text("a: " + "[" * (MAX_DEPTH - 1) + "1" + "]" * (MAX_DEPTH - 1))
    assert str(read_yaml(Path("file.yaml"))["a"]).count("[") == MAX_DEPTH - 1
