"""`param2val.yaml` means the same to labq and to PyYAML, on seeded values of every type."""

import datetime
import json
import math
import os
import pickle
import random
import struct

import pytest
import yaml

VALUES = 400
# Each means something to YAML, in some place.
PIECES = [
    *"-?:,[]{}#&*!|>'\"%@`\\=~<.+_ \n\t\r0179eExboTZ",
    *["\0", "\x1b", "\x7f", "\xa0", "é", "\ufeff", "\ufffe", "🙂"],
    *["---", "...", "<<", ": ", " #", "no", "On", "null", ".inf", ".NaN", "2021-03-04", "10:30:00"],
    *["a\x85b", "a\u2028b", "a\u2029\u2028b"],
    "several words that are long enough to be folded ",
]
NUMERALS = [
    *"0123456789_.:+-",
    *["0", "1", ".", "0x", "0b", "0o", "e", "E+", "e-", "F", ".inf", ".nan", "59", "60"],
]
STYLES = {
    "as Ludwig does": {"default_flow_style": False, "allow_unicode": True},
    "in ASCII": {},
    "in flow style": {"default_flow_style": True, "allow_unicode": True, "width": 20},
    "with every tag": {"canonical": True},
    "in literal blocks": {"default_style": "|", "allow_unicode": True},
    "for Windows": {"line_break": "\r\n", "explicit_start": True, "explicit_end": True},
}


@pytest.fixture
def seeded():
    return random.Random(os.environ.get("LABQ_TEST_SEED", "1"))


def joined(seeded, pieces):
    return "".join(seeded.choices(pieces, k=seeded.randrange(7)))


def number(seeded):
    (any_float,) = struct.unpack("d", seeded.randbytes(8))
    finite = any_float if math.isfinite(any_float) else 0.0
    return seeded.choice([finite, 0.0, -0.0, 1.0, 0.1, 10.0 ** seeded.randint(-20, 20)])


def moment(seeded):
    since = datetime.timedelta(seconds=seeded.randrange(10**10), microseconds=seeded.randrange(2))
    offset = datetime.timedelta(minutes=seeded.choice([0, -210, 60]))
    zone = seeded.choice([None, datetime.timezone(offset)])
    return datetime.datetime(1900, 1, 1, tzinfo=zone) + since


def scalar(seeded):
    makers = [
        *[lambda: joined(seeded, PIECES)] * 6,
        *[lambda: joined(seeded, NUMERALS)] * 2,
        lambda: seeded.choice([None, True, False, math.inf, -math.inf, math.sqrt, dict]),
        lambda: seeded.choice([-1, 1]) * 2 ** seeded.choice([0, 9, 63, 64, 200]) - 1,
        lambda: number(seeded),
        lambda: complex(number(seeded) or 1, number(seeded) or 1),
        lambda: seeded.choice([0j, 2j, -2j, 1e-20j, 1 + 0j]),
        lambda: seeded.randbytes(seeded.choice([0, 1, 2, 90])),
        lambda: moment(seeded),
        lambda: moment(seeded).date(),
    ]
    return seeded.choice(makers)()


def hashable(seeded):
    is_scalar = seeded.random() < 0.8
    return (
        scalar(seeded) if is_scalar else tuple(scalar(seeded) for _ in range(seeded.randrange(3)))
    )


def value(seeded, depth=3):
    if depth == 0 or seeded.random() < 0.5:
        return math.nan if seeded.random() < 0.02 else scalar(seeded)
    items = [value(seeded, depth - 1) for _ in range(seeded.randrange(4))]
    keys = [hashable(seeded) for _ in items]
    # PyYAML writes an alias for the same object twice.
    return seeded.choice(
        [items, items * 2, tuple(items), set(keys), dict(zip(keys, items, strict=True))]
    )


def exact(item):
    """Tells types apart, and -0.0 from 0.0. The order in a set or a dict does not count."""
    if isinstance(item, dict):
        return "dict", sorted((repr(exact(key)), exact(inner)) for key, inner in item.items())
    if isinstance(item, set):
        return "set", sorted(repr(exact(inner)) for inner in item)
    if isinstance(item, list | tuple):
        return type(item).__name__, [exact(inner) for inner in item]
    # PyYAML itself loses the sign of a zero in a complex number.
    return repr(item + 0j if isinstance(item, complex) else item)


def request(lab, requests, defaults):
    (lab.root / "values.pickle").write_bytes(pickle.dumps((requests, defaults)))
    load = "param2requests, param2default = pickle.load(open('values.pickle', 'rb'))"
    lab.write("project/params.py", f"import pickle\n{load}")
    lab.write("project/job.py", "def main(params): pass")


def store(lab, texts):
    """A configuration with a finished run for each text."""
    for position, text in enumerate(texts, 1):
        folder = lab.root / f"runs/param_{position:03}"
        (folder / "2020-01-02-03:04:05_num0").mkdir(parents=True)
        (folder / "param2val.yaml").write_bytes(text.encode())


def assert_all_are_done(lab, values, texts):
    """Each `x` is a position and a value, so that no two are equal and a miss can be named."""
    request(lab, {"x": list(enumerate(values))}, {"x": None})
    store(lab, texts)
    result = lab.labq("run", "--dry-run", "--json")
    plan = json.loads(result.stdout)
    missed = [run["params"]["x"][0] for run in plan["start"]]
    assert [(values[at], texts[at]) for at in missed] == [], result.stderr
    assert plan["jobs"][0]["done"] == len(values)
    # Equal is not enough: 1, 1.0 and True are.
    assert "differ only in type" not in result.stderr


def test_pyyaml_loads_what_labq_writes(lab, seeded):
    defaults = {f"p{position}": (value(seeded),) for position in range(5 * VALUES)}
    request(lab, {}, defaults)
    lab.labq("run")
    written = (lab.root / "runs/param_001/param2val.yaml").read_bytes()
    loaded = yaml.load(written, Loader=yaml.FullLoader)
    for name, wanted in defaults.items():
        assert exact(loaded[name]) == exact(wanted), name


@pytest.mark.parametrize("style", STYLES)
def test_labq_reads_what_pyyaml_dumps(lab, seeded, style):
    values = [value(seeded) for _ in range(VALUES)]
    texts = [yaml.dump({"x": pair}, **STYLES[style]) for pair in enumerate(values)]
    assert_all_are_done(lab, values, texts)


def test_a_number_typed_by_hand_means_what_it_means_to_pyyaml(lab, seeded):
    values, texts = [], []
    while len(values) < 3 * VALUES:
        text = f"x: !!python/tuple\n- {len(values)}\n- {joined(seeded, NUMERALS)}\n"
        try:
            values.append(yaml.load(text, Loader=yaml.FullLoader)["x"][1])
        except (ValueError, yaml.YAMLError):
            # Such as `:`, or `0x_`, which PyYAML takes for a number and then fails on.
            continue
        texts.append(text)
    assert_all_are_done(lab, values, texts)
