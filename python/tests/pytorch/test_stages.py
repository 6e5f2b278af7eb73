"""Calibrating one block at a time: from the disk, after a kill, and on several ranks."""

import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
import transformers
from language import EXPERTS, IDS, load, save, square_loss
from mxcast.calibrate import _file, _stages, _streaming, calibrate
from mxcast.calibrate.__main__ import main
from mxcast.calibrate._recorder import prepared
from mxcast.torch import _tokens
from safetensors.torch import load_file

OPTIONS = ["--tokens", "1536"]


def by_weight(path):
    """A file's tensors, with each factor's pivots under its weights' names."""
    file = load_file(path)
    found = {key: each for key, each in file.items() if "factor" not in key}
    for key in (key for key in file if key.endswith(".factors")):
        numbers = file[key].flatten().tolist()
        found[key] = [file[f"factor.{each}.pivots"] if each >= 0 else None for each in numbers]
    return found


def assert_same_statistics(first, second):
    torch.testing.assert_close(by_weight(first), by_weight(second), rtol=2e-3, atol=1e-6)


@pytest.fixture(scope="module")
def whole_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    model = save(folder / "model", "mixtral", num_hidden_layers=3, **EXPERTS)
    main([model, str(folder / "file"), *OPTIONS])
    assert sorted(each.name for each in folder.iterdir()) == ["file", "model"]
    return model, folder / "file"


class Leaking(torch.nn.Module):
    """Its last block also takes the first one's output."""

    def __init__(self):
        super().__init__()
        self.blocks = torch.nn.ModuleList(torch.nn.Linear(8, 8) for _ in range(3))

    def forward(self, x):
        first = self.blocks[0](x)
        return self.blocks[2](self.blocks[1](first) + first)


@pytest.mark.parametrize("kind", ["llama", "gemma2", "gpt_neox", "leaking"])
def test_stages_give_what_one_pass_through_the_model_does(tmp_path, monkeypatch, kind):
    if kind == "leaking":
        model, batches, loss = Leaking(), [torch.randn(40, 8)], lambda y: y.square().sum()
    else:
        model = load(save(tmp_path / "model", kind, num_hidden_layers=3))
        batches, loss = [IDS, IDS.flip(1)], square_loss
    assert len(_stages.survey(model, batches[0], True).stages) == (1 if kind == "leaking" else 4)
    for each, name in [(loss, "staged"), (None, "forward")]:
        calibrate(model, batches, tmp_path / name, loss=each)
    monkeypatch.setattr(_stages, "blocks_of", lambda _: {})
    for each, name in [(loss, "staged"), (None, "forward")]:
        calibrate(model, batches, tmp_path / "whole", loss=each)
        assert_same_statistics(tmp_path / name, tmp_path / "whole")


def test_the_command_holds_one_blocks_weights_and_says_the_size_first(whole_run, tmp_path, capsys):
    held = []

    def count(module, *_):
        if isinstance(module, transformers.MixtralModel):
            held.append(module)
        elif isinstance(module, torch.nn.Linear) and held:
            blocks = held[0].layers
            held.append(sum(any(not x.is_meta for x in each.parameters()) for each in blocks))

    with torch.nn.modules.module.register_module_forward_pre_hook(count):
        main([whole_run[0], str(tmp_path / "file"), "--tokens", "64"])
    assert max(each for each in held if isinstance(each, int)) == 1
    assert "will take at most 1 MB" in capsys.readouterr().err
    with prepared(model := load(whole_run[0])):
        found = _stages.survey(model, IDS[:1, :2], True)
    assert found.file_bytes / 4 < whole_run[1].stat().st_size <= found.file_bytes


def test_a_disk_with_no_room_is_refused_before_the_work(whole_run, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(SystemExit, match="needs up to 2 MB in .*, and 1 MB is free"):
        main([whole_run[0], str(tmp_path / "file"), *OPTIONS])
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("flags", [[], ["--no-sensitivity"]])
def test_a_stopped_run_goes_on_to_the_same_bytes(whole_run, tmp_path, monkeypatch, flags):
    arguments, written = [whole_run[0], str(tmp_path / "file"), *OPTIONS, *flags], []
    main([whole_run[0], str(tmp_path / "expected"), *OPTIONS, *flags])
    write = _file.write_stage

    def write_until_stopped(entries, stage, out):
        written.append(stage[0])
        if len(written) == 3:
            raise KeyboardInterrupt
        write(entries, stage, out)

    monkeypatch.setattr(_file, "write_stage", write_until_stopped)
    with pytest.raises(SystemExit, match="The same command goes on"):
        main(arguments)
    kept = shutil.copytree(tmp_path / "file.mxcast-work", tmp_path / "kept")
    main(arguments)
    assert written == ([0, 1, 2, 2, 3] if flags else [3, 2, 1, 1, 0])
    assert (tmp_path / "file").read_bytes() == (tmp_path / "expected").read_bytes()

    kept.rename(tmp_path / "file.mxcast-work")
    (tmp_path / "file").unlink()
    with pytest.raises(SystemExit, match="has the work of another command"):
        main([*arguments, "--tokens", "64"])
    main([*arguments, "--tokens", "64", "--force"])
    assert len(written) == 5 + 4, "other options start again"


def test_ranks_share_the_tokens(whole_run, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    command = [*torchrun, "-m", "mxcast.calibrate", whole_run[0], tmp_path / "file", *OPTIONS]
    done = subprocess.run([*command, "--device=cpu"], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.count("from 1536 tokens") == 1, done.stderr
    assert_same_statistics(tmp_path / "file", whole_run[1])
    assert [each.name for each in tmp_path.iterdir()] == ["file"]


@pytest.mark.parametrize("makes_its_cache", [False, True])
@pytest.mark.parametrize("options", [{}, {"sliding_window": 8}])
def test_a_cache_in_files_samples_what_one_in_memory_does(tmp_path, options, makes_its_cache):
    folder = save(tmp_path / "model", "mistral", num_hidden_layers=2, **options)
    model, files = load(folder), set()
    expected = _tokens.batches(model, folder, None, 128, 0)
    if makes_its_cache:
        model._prepare_cache_for_generation = lambda *_, **__: None
    model.register_forward_hook(lambda *_: files.update(tmp_path.glob("cache/*")))
    with _streaming.cache_in_files(model, tmp_path / "cache"):
        torch.testing.assert_close(_tokens.batches(model, folder, None, 128, 0), expected)
    assert len(files) == 4


def test_every_other_sampled_run_is_a_chat(tmp_path):
    folder = save(tmp_path)
    (tmp_path / "chat_template.jinja").write_text(
        "{% if messages[0].role != 'system' %}{{ raise_exception('no system') }}{% endif %}"
        "<s> 7 {{ messages[1].content }} 8{% if add_generation_prompt %} 9{% endif %}"
    )
    (runs,) = _tokens.batches(load(folder), folder, None, 512, 0)
    is_chat = (runs[:, [0, 1, 18, 19]] == torch.tensor([1, 7, 8, 9])).all(1)
    assert is_chat.tolist() == [True, False] * 8
    assert len(runs[::2, 2].unique()) > 4
