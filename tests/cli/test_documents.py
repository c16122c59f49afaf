import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import flowrl as fl
from flowrl.cli.documents import MAX_BYTES, MAX_DEPTH, parse_value, read_document

DATA = {"env": "Café-v0", "config": {"lr": 1e-4, "steps": 100_000, "sizes": [8, 8], "on": True}}
TEXTS = {
    "yaml": "env: Café-v0\nconfig:\n  lr: 1e-4\n  steps: 1e5\n  sizes: [8, 8]\n  on: yes\n",
    "json": '{"env": "Café-v0",\n"config": {"lr": 1e-4, "steps": 1e5, "sizes": [8,8], "on": true}}',
    "toml": 'env = "Café-v0"\n[config]\nlr = 1e-4\nsteps = 100_000\nsizes = [8, 8]\non = true',
}


@pytest.fixture
def read(folder):
    def read(content, suffix="yaml"):
        file = folder / f"mon expérience.{suffix}"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_document(file)

    return read


@pytest.mark.parametrize("suffix", TEXTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_every_format_reads_the_same_however_it_was_saved(read, suffix, encoding, newline):
    found = read(TEXTS[suffix].replace("\n", newline).encode(encoding), suffix)
    assert found == DATA and type(found["config"]["steps"]) is int


def test_a_legacy_encoding_is_read_with_a_warning(read):
    with pytest.warns(fl.FlowWarning, match="Windows-1252"):
        assert read(TEXTS["yaml"].encode("cp1252")) == DATA


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-4", 1e-4),
        ("1E5", 100_000),
        ("2.5e3", 2500),
        ("100_000", 100_000),
        ("010", 10),
        ("-.5", -0.5),
        ("1.0", 1.0),
        ("None", None),
        ("False", False),
        ("1:30", "1:30"),
        ("2024-01-02", "2024-01-02"),
        ("0,5", "0,5"),
        ("'1e5'", "1e5"),
        ("[[0, 1e-3], [1e6, 0]]", [[0, 1e-3], [1_000_000, 0]]),
        ("{type: SoftQ}", {"type": "SoftQ"}),
    ],
)
def test_a_value_means_the_same_in_a_file_and_after_set(read, text, value):
    assert repr(parse_value(text, "--set")) == repr(read(f"a: {text}")["a"]) == repr(value)


@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(
    st.recursive(
        st.none() | st.booleans() | st.integers(-(10**9), 10**9) | st.floats(-1e9, 1e9),
        lambda inner: st.lists(inner) | st.dictionaries(st.text("abé #:", min_size=1), inner),
        max_leaves=8,
    )
)
def test_what_the_standard_libraries_write_is_read_back(value):
    assert parse_value(json.dumps([value], ensure_ascii=False), "json") == [value]
    assert parse_value(yaml.safe_dump([value], default_flow_style=True), "yaml") == [value]


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        ("yaml", "a:\n  lr: 1\n  b: 2\n  lr: 3", r"line 4: Duplicate key 'lr', first .* line 2"),
        ("json", '{"a": {"lr": 1},\n"lr": 1,\n"lr": 3}', r"line 3: Duplicate key 'lr', .* line 2"),
        ("toml", "lr = 1\nb = 2\nlr = 3\n", "line 3: .*Duplicate key"),
        ("yaml", "a: 1\nb: [1,\nc: }\n", "line 3: Not valid YAML"),
        ("yaml", "a:\n\tb: 1\n", "line 2: .*spaces"),
        ("json", '{"a": 1\n"b": 2}', "line 2: Not valid JSON"),
        ("toml", "a = 1\nb = two\n", "line 2: Not valid TOML"),
        ("yaml", "a: 1\nb: !!python/name:os.getcwd\n", "line 2: The tag .* is not supported"),
        ("yaml", "a:\xa01\nb: 2\n", "Line 1 has a no-break space"),
        ("json", '/* a\nb */ {"a": 1, // c\n"b": x}', "line 3: Not valid JSON"),
        ("ini", "a = 1", "YAML, JSON or TOML"),
    ],
)
def test_a_mistake_is_named_with_its_line(read, suffix, text, message):
    with pytest.raises(fl.ConfigError, match=message):
        read(text, suffix)


def test_json_may_have_comments_and_last_commas_but_its_strings_are_left_alone(read):
    text = '// "Mine"\n{"a": "//x,]\\"/*", /* "a": 2 */ "b": [1, ], // c\n}'
    assert read(text, "json") == {"a": '//x,]"/*', "b": [1]}


def test_anchors_merge_and_the_mappings_own_key_wins(read):
    assert read("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}")["b"] == {"x": 1, "y": 3}


def test_aliases_cannot_multiply_or_loop(read):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 10)]
    with pytest.raises(fl.ConfigError, match="more than 50,000 values"):
        read("\n".join(["a0: &a0 x", *levels]))
    with pytest.raises(fl.ConfigError, match="nested more than"):
        read("a: &a [*a]")


@pytest.mark.parametrize(
    ("suffix", "form"), [("yaml", "a: %s"), ("json", '{"a": %s}'), ("toml", "a = %s")]
)
def test_size_and_nesting_are_limited(read, suffix, form):
    assert read(form % ("[" * MAX_DEPTH + "]" * MAX_DEPTH), suffix)
    for depth in (MAX_DEPTH + 2, 3000):
        with pytest.raises(fl.ConfigError, match="nested more than 32"):
            read(form % ("[" * depth + "]" * depth), suffix)
    with pytest.raises(fl.ConfigError, match="larger than 256 KiB"):
        read(form % 1 + " " * MAX_BYTES, suffix)
