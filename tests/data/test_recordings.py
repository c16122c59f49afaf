import os

import numpy as np
import pytest

from flowrl.data.batch import MultiAgentBatch, SampleBatch
from flowrl.data.recordings import read_batch, recording_files, write_batch
from flowrl.errors import ConfigError, DataError

BATCH = SampleBatch(
    obs=np.arange(24, dtype=np.uint8).reshape(2, 4, 3).T,
    rewards=np.arange(6, dtype=np.float32)[::2],
    terminateds=[False, False, True],
    eps_id=[2**62 + 1] * 3,
    file=[1.0, 2.0, 3.0],
)


@pytest.fixture(params=[".npz", ".safetensors"])
def path(request, tmp_path):
    return tmp_path / "démos 1" / f"batch{request.param}"


@pytest.mark.parametrize("batch", [BATCH, BATCH[:0]])
def test_a_batch_comes_back_with_its_dtypes_and_can_be_edited(path, batch):
    write_batch(str(path), batch)
    read = read_batch(str(path))
    assert read == batch
    assert all(read[name].dtype == batch[name].dtype for name in batch)
    assert all(column.flags.writeable for column in read.values())


def test_a_multi_agent_batch_keeps_its_policies_and_env_steps(path):
    parts = {"red/100%": BATCH, "blue": SampleBatch({"a/b": [1]})}
    write_batch(path, MultiAgentBatch(parts, env_steps=2))
    read = read_batch(path)
    assert (read.policy_batches, read.env_steps()) == (parts, 2)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_users_own_npz_of_columns_loads(tmp_path, save):
    save(tmp_path / "own.npz", obs=np.eye(2), actions=[0, 1])
    assert read_batch(tmp_path / "own.npz") == {"obs": np.eye(2), "actions": [0, 1]}


def test_python_objects_are_neither_written_nor_read(path, tmp_path):
    with pytest.raises(DataError, match="'infos' holds Python objects"):
        write_batch(path, SampleBatch(infos=[{}]))
    np.savez(tmp_path / "pickled.npz", infos=np.array([{}]))
    with pytest.raises(DataError, match=r"pickled\.npz"):
        read_batch(tmp_path / "pickled.npz")


def test_text_columns_need_npz(tmp_path):
    batch = SampleBatch(names=["a", "bc"])
    write_batch(tmp_path / "text.npz", batch)
    assert read_batch(tmp_path / "text.npz") == batch
    with pytest.raises(DataError, match=r"'names'.*\.npz"):
        write_batch(tmp_path / "text.safetensors", batch)


@pytest.mark.parametrize("kept", [0, 5, 100, -1])
def test_a_truncated_file_is_named(path, kept):
    write_batch(path, BATCH)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(DataError, match=path.name):
        read_batch(path)


def test_columns_of_unequal_length_name_the_file_and_the_column(tmp_path):
    np.savez(tmp_path / "ragged.npz", obs=np.zeros(3), actions=np.zeros(2))
    with pytest.raises(DataError, match=r"ragged\.npz.*'actions'"):
        read_batch(tmp_path / "ragged.npz")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def disk_full(descriptor):
        raise OSError("No space left on device")

    write_batch(path, BATCH)
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        write_batch(path, BATCH[:1])
    assert read_batch(path) == BATCH
    assert list(path.parent.iterdir()) == [path]


def test_another_suffix_or_something_that_is_no_batch_is_refused(tmp_path):
    with pytest.raises(ConfigError, match=r"\.safetensors or \.npz"):
        write_batch(tmp_path / "batch.pkl", BATCH)
    with pytest.raises(DataError, match="not a tuple"):
        write_batch(tmp_path / "batch.npz", (BATCH, {}))


def test_recordings_are_found_by_file_folder_or_pattern(tmp_path):
    files = [tmp_path / name for name in ("a.npz", "b[1].safetensors", "c.npz")]
    for file in (*reversed(files), tmp_path / "notes.txt", tmp_path / "._a.npz"):
        file.touch()
    assert recording_files(tmp_path) == files
    assert recording_files(files[1]) == [files[1]]
    assert recording_files(f"{tmp_path}/*.npz") == files[::2]


@pytest.mark.parametrize("name", ["", "missing.npz", "*.npz"])
def test_finding_no_recording_is_an_error(tmp_path, name):
    with pytest.raises(ConfigError, match=tmp_path.name):
        recording_files(tmp_path / name)
