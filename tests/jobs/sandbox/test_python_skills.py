import pytest

from agent_neo.jobs.sandbox.imports import STANDARD_MODULES
from agent_neo.jobs.sandbox.pool import LoadError
from tests.jobs.sandbox.programs import faults, python, sample, value
from tests.needs import REPO


def returning(expression, imports="numpy as np"):
    return python(f"def run(data):\n    import {imports}\n    return {expression}")


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("{'size': len(data), 3: (None, True)}", b'{"size":2,"3":[null,true]}'),
        ("None", b"null"),
        (
            "[np.eye(2, dtype='int8'), np.float32(0.5), np.float64(2), np.True_]",
            b"[[[1,0],[0,1]],0.5,2.0,true]",
        ),
        ("{np.int64(1): np.str_('a')}", b'{"1":"a"}'),
        ("data", b'"aGk="'),
        ("[float('nan'), np.inf]", b"[null,null]"),
        ("print('x' * 100_000, flush=True)", b"null"),
    ],
)
def test_result_is_compact_json(run, expression, text):
    assert [outcome.json for outcome in run(returning(expression), b"hi")] == [text]


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("object()", "type object"),
        ("'\\ud800'", "cannot be written as JSON"),
        ("'x' * 2**20", "the limit is 1,048,576"),
        ("eval('[' * 33 + ']' * 33)", "nested more than 32"),
        ("(loop := []).append(loop) or loop", "nested more than 32"),
    ],
)
def test_result_that_json_cannot_hold_is_refused(run, expression, cause):
    (outcome,) = run(returning(expression), b"")
    assert outcome.fault == "bad_output"
    assert cause in outcome.error


@pytest.mark.parametrize(
    ("imports", "expression", "expected"),
    [
        ("hashlib", "hashlib.sha256(data).hexdigest()[:4] + hashlib.md5(data).hexdigest()[:4]", "8f4349f6"),
        ("datetime", "datetime.datetime.strptime('2024-03', '%Y-%m').astimezone().month", 3),
        ("dataclasses", "dataclasses.make_dataclass('P', ['x'])(1)", {"x": 1}),
        ("collections", "collections.Counter('aab').most_common(1)", [["a", 2]]),
        ("codecs", "[data.decode(name) for name in ('cp1251', 'Shift-JIS', 'latin1')]", ["hi"] * 3),
        ("xml.etree.ElementTree as tree", "tree.fromstring('<a>b</a>').text", "b"),
        ("numpy as np", "abs(np.fft.rfft(np.ones(4)))", [4, 0, 0]),
        ("numpy as np", "[np.median([1, 2, 9]), np.unique([1, 1]), str(np.ones(1))]", [2, [1], "[1.]"]),
        ("numpy as np", "np.linalg.inv(np.eye(200) @ np.eye(200)).sum()", 200),
        ("numpy as np", "np.random.default_rng().integers(1)", 0),
        ("numpy as np, io", "np.loadtxt(io.StringIO('1 2'))", [1, 2]),
        ("numpy as np, io", "np.save(f := io.BytesIO(), [3]) or np.load(io.BytesIO(f.getvalue()))", [3]),
        ("PIL.Image, io", "PIL.Image.new('RGB', (2, 2), 'red').save(io.BytesIO(), 'JPEG')", None),
        ("PIL.ImageStat, PIL.Image", "PIL.ImageStat.Stat(PIL.Image.new('L', (2, 2), 7)).mean", [7]),
    ],
)
def test_ordinary_libraries_work_with_no_files(run, imports, expression, expected):
    assert value(*run(returning(expression, imports), b"hi")) == expected


def test_every_listed_module_can_be_imported(run):
    assert value(*run(returning("1", ", ".join(STANDARD_MODULES.split()[1:])), b"")) == 1


def test_star_import_of_numpy_works(run):
    assert value(*run(python("from numpy import *\ndef run(data): return arange(2)"), b"")) == [0, 1]


def test_skill_can_do_without_a_missing_module(run):
    source = """
        try:
            import scipy
        except ImportError:
            scipy = "absent"
        def run(data): return scipy
    """
    assert value(*run(python(source), b"")) == "absent"


def test_exception_is_reported_with_its_line(run):
    source = """
        import json, sys
        def run(data):
            if data == b"exit":
                sys.exit(3)
            if data == b"shout":
                raise ValueError("\\x1b[2J\\n" + "a" * 9999)
            return json.loads(data)
    """
    bad, exited, shouted, good = run(python(source), b"{", b"exit", b"shout", b"1")
    assert faults([bad, exited, shouted, good]) == ["crashed", "crashed", "crashed", None]
    assert bad.error.startswith("JSONDecodeError at line 7: Expecting property name")
    assert exited.error == "SystemExit at line 4: 3."
    assert shouted.error.isprintable()
    assert len(shouted.error) <= 400


@pytest.mark.parametrize(
    ("source", "fault", "cause"),
    [
        ("x = 1\ndef run(:", "crashed", "SyntaxError at line 2"),
        ("\0", "crashed", "null bytes"),
        ("run = 3", "crashed", "no run function"),
        ("1 / 0", "crashed", "ZeroDivisionError at line 1"),
        ("import antigravity", "forbidden", "import of antigravity at line 1 is not allowed"),
        ("open('/dev/null')", "forbidden", "no files"),
        ("while True: pass", "cpu", "more than 1 s of CPU"),
        ("x = bytearray(2**30)", "memory", "more than 256 MB"),
        ("#" * (2**20 + 1), "memory", "larger than 1 MiB"),
    ],
    ids=range(9),
)
def test_skill_that_does_not_load_is_named_with_its_cause(run, source, fault, cause):
    with pytest.raises(LoadError, match=f"^skill.py does not load: .*{cause}") as caught:
        run(python(source, cpu_seconds=0.1), b"")
    assert caught.value.fault == fault


def test_manual_lists_the_modules_and_its_example_runs(run):
    manual = (REPO / "docs" / "skills.md").read_text()
    assert " ".join(STANDARD_MODULES.split()) in " ".join(manual.split())
    example = python(manual.partition("```python\n")[2].partition("```")[0])
    speech, silence = run(example, sample("kws/yes_1000ms.wav"), sample("kws/silence_1000ms.wav"))
    assert value(speech)["rms"] > value(silence)["rms"]
