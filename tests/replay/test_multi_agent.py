import pytest

from flowrl.data import memory
from flowrl.data.batch import MultiAgentBatch, SampleBatch
from flowrl.errors import ConfigError, DataError
from flowrl.replay.multi_agent import MultiAgentReplayBuffer


@pytest.fixture
def two_policies(steps):
    return MultiAgentBatch({"a": steps(0, 6), "b": steps(100, 103), "idle": SampleBatch()}, 3)


def test_plain_batches_in_give_plain_batches_out(steps):
    buffer = MultiAgentReplayBuffer(10, 0, 7)
    buffer.add(steps(0, 4))
    batch = buffer.replay()
    assert (type(batch), batch.count, batch.source) == (SampleBatch, 7, buffer)


def test_each_policy_has_its_own_rows_and_capacity(two_policies):
    buffer = MultiAgentReplayBuffer(4, replay_batch_size=100, seed=0)
    buffer.add(two_policies)
    batch = buffer.replay()
    assert (len(buffer), buffer.sizes()) == (7, {"a": 4, "b": 3})
    assert (set(batch["a"]["n"]), set(batch["b"]["n"])) == ({2, 3, 4, 5}, {100, 101, 102})
    assert (batch.env_steps(), batch.agent_steps()) == (100, 200)
    assert batch.source is batch["a"].source is buffer


def test_learning_starts_counts_env_steps(two_policies):
    buffer = MultiAgentReplayBuffer(100, learning_starts=6)
    buffer.add(two_policies)
    assert (buffer.ready, buffer.replay()) == (False, None)
    buffer.add(two_policies)
    assert (buffer.ready, buffer.replay().env_steps()) == (True, 32)


def test_a_shard_takes_its_share_of_capacity_and_warm_up(steps):
    buffer = MultiAgentReplayBuffer(capacity=100, learning_starts=40, num_shards=4)
    buffer.add(steps(0, 9))
    assert not buffer.ready
    buffer.add(steps(9, 10))
    assert buffer.ready
    buffer.add(steps(10, 50))
    assert len(buffer) == 25
    with pytest.raises(ConfigError, match="capacity"):
        MultiAgentReplayBuffer(3, num_shards=4)


def test_priorities_are_updated_by_policy_in_either_form(two_policies):
    buffer = MultiAgentReplayBuffer(10, prioritized_replay_alpha=1.0, seed=0)
    buffer.add(two_policies)
    buffer.update_priorities([1], [1e9], policy_id="a")
    buffer.update_priorities({"b": ([2], [1e9])})
    batch = buffer.replay()
    assert (set(batch["a"]["n"]), set(batch["b"]["n"])) == ({1}, {102})
    with pytest.raises(DataError, match="TD errors"):
        buffer.update_priorities([1])


def test_a_removed_policy_leaves_nothing_behind(two_policies):
    buffer = MultiAgentReplayBuffer(10, prioritized_replay_alpha=1.0)
    buffer.add(two_policies)
    buffer.remove_policy("a")
    buffer.update_priorities([1], [2.0], policy_id="a")
    assert list(buffer.replay().policy_batches) == ["b"]
    buffer.remove_policy("b")
    assert (len(buffer), buffer.ready, buffer.replay()) == (0, False, None)


def test_all_shards_and_policies_must_fit_in_memory_together(steps, two_policies, monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 30_000)
    MultiAgentReplayBuffer(1000, num_shards=4).add(steps(0, 1))
    with pytest.raises(ConfigError, match="capacity 1,000"):
        MultiAgentReplayBuffer(1000, num_shards=4).add(two_policies)


def test_something_that_is_no_batch_is_refused(steps):
    with pytest.raises(DataError, match="not a tuple"):
        MultiAgentReplayBuffer(10).add((steps(0, 1), {}))


def test_priorities_without_a_policy_id_go_to_the_only_policy(steps, two_policies):
    buffer = MultiAgentReplayBuffer(10, prioritized_replay_alpha=1.0, seed=0)
    buffer.add(MultiAgentBatch({"a": steps(0, 6)}, 6))
    buffer.update_priorities([4], [1e9])
    assert set(buffer.replay()["a"]["n"]) == {4}
    buffer.add(two_policies)
    with pytest.raises(DataError, match="policy_id="):
        buffer.update_priorities([4], [1.0])
