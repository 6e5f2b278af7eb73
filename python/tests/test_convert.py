"""`mxcast.convert`, which runs in the caller's process."""

import re
import signal
import subprocess
import sys
from functools import partial

import mxcast
import numpy as np
import pytest
from kinds import bits, contents, weights

X = weights(np.random.default_rng(1), 32, 64)


@pytest.fixture
def source(tmp_path):
    mxcast.save(dict.fromkeys("abc", X), tmp_path / "in")
    return tmp_path / "in"


def test_it_takes_the_commands_flags(source):
    output = source.with_name("out")
    flags = {"scale_rule": "even", "scheme_for": {"b": "mxfp8"}, "exclude": ["c"]}
    assert mxcast.convert(source, output, "mxfp4", **flags)["quantized"] == ["a", "b"]
    found = mxcast.load(output)
    for name, scheme in {"a": "mxfp4", "b": "mxfp8"}.items():
        assert contents(found[name]) == contents(mxcast.quantize(X, scheme, scale_rule="even"))
    assert bits(found["c"]) == bits(X)
    for scheme, flags, error, message in [
        ("mxfp4", {}, RuntimeError, "--force"),
        ("mxfp4", {"force": True, "exclude": "d"}, ValueError, "matches no tensor"),
        ("fp5", {"force": True}, ValueError, "fp5"),
        (None, {"bits": 5}, ValueError, "--bits"),
        ("mxfp4", {"help": True}, TypeError, "unexpected keyword argument 'help'"),
    ]:
        with pytest.raises(error, match=message):
            mxcast.convert(source, output, scheme, **flags)


def test_its_keywords_are_all_the_commands_flags():
    commands = ([sys.executable, "-m", "mxcast", name, "-h"] for name in ("quantize", "dequantize"))
    text = "".join(subprocess.check_output(command, text=True) for command in commands)
    flags = {name.replace("-", "_") for name in re.findall(r"^ {6}--([\w-]+)", text, re.MULTILINE)}
    assert flags - {"scheme", "json", "for"} == mxcast._command.Flags.__optional_keys__ - {
        "engines"
    }


def test_it_runs_nothing_from_the_working_folder(source, monkeypatch):
    monkeypatch.chdir(source.parent)
    source.with_name("mxcast.py").write_text("open('ran', 'w'); print('{}')")
    assert mxcast.convert("in", "out", "mxfp4")["quantized"]
    assert not source.with_name("ran").exists()


def test_it_tells_its_progress_and_warns_of_the_callers_line(tmp_path):
    mxcast.save({"a": X * np.inf}, tmp_path / "in")
    told = []
    options = {"allow_non_finite": True, "progress": lambda *news: told.append(news)}
    with pytest.warns(UserWarning, match="NaN") as caught:
        mxcast.convert(tmp_path / "in", tmp_path / "out", "mxfp4", **options)
    assert told[-1] == ("converting", X.nbytes, X.nbytes) and caught[0].filename == __file__


def test_ctrl_c_stops_it_and_leaves_nothing(tmp_path, request):
    # Rows of one value take long for their size.
    mxcast.save(dict.fromkeys("abcdefgh", np.ones((2**22, 1), "f2")), tmp_path / "in")

    def interrupt(action, done, total):
        assert done < total
        signal.raise_signal(signal.SIGINT)

    # A process that a shell started in the background ignores the signal.
    request.addfinalizer(partial(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT)))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        mxcast.convert(tmp_path / "in", tmp_path / "out", "nvfp4", progress=interrupt, threads=1)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_saving_replaces_a_link_and_keeps_its_own_metadata_keys(source):
    (link := source.with_name("link")).symlink_to(source)
    mxcast.save({"other": X}, link)
    assert (list(mxcast.load(source)), list(mxcast.load(link))) == (list("abc"), ["other"])
    with pytest.raises(ValueError, match="kept for mxcast's own use"):
        mxcast.save({"other": X}, link, {"mxcast.tensors": "{}"})
