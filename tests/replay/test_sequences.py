import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowrl.data.batch import SampleBatch, concat_batches
from flowrl.replay.buffer import ReplayBuffer


def sequential(capacity=100, length=3, burn_in=2, batch_size=600, **settings):
    return ReplayBuffer(
        capacity,
        replay_batch_size=batch_size,
        seed=0,
        replay_sequence_length=length,
        replay_burn_in=burn_in,
        **settings,
    )


def sequences_of(buffer, width=5):
    return {tuple(row) for row in buffer.replay()["n"].reshape(-1, width).tolist()}


def test_a_short_episode_is_padded_at_both_ends(steps):
    buffer = sequential()
    buffer.add(steps(0, 4, eps_id=[7] * 4, t=range(4)))
    batch = buffer.replay()
    columns = [batch[name].reshape(200, 5) for name in ("n", "batch_indexes", "weights", "resets")]
    assert {tuple(map(tuple, sequence)) for sequence in np.stack(columns, 1).tolist()} == {
        ((0, 0, 0, 1, 2), (-1, -1, 0, 1, 2), (0, 0, 1, 1, 1), (1, 1, 1, 0, 0)),
        ((0, 0, 1, 2, 3), (-1, -1, 1, 2, 3), (0, 0, 1, 1, 1), (1, 1, 0, 0, 0)),
        ((0, 1, 2, 3, 3), (-1, -1, 2, 3, -1), (0, 0, 1, 1, 0), (1, 0, 0, 0, 0)),
        ((1, 2, 3, 3, 3), (-1, -1, 3, -1, -1), (0, 0, 1, 0, 0), (1, 0, 0, 0, 0)),
    }
    assert (batch["weights"].dtype, batch["resets"].dtype) == (np.float32, bool)


@pytest.mark.parametrize(("batch_size", "rows"), [(1, 5), (8, 10), (9, 15)])
def test_a_batch_is_a_whole_number_of_sequences(steps, batch_size, rows):
    buffer = sequential(batch_size=batch_size)
    buffer.add(steps(0, 9))
    assert buffer.replay().count == rows


def interleaved_fragments(rng, count):
    """Fragments from two envs of two agents each, whose episodes end at random."""
    next_step = {(env, agent): (env, 0) for env in range(2) for agent in range(2)}
    number = 0
    for _ in range(count):
        rows = []
        for (env, agent), (eps_id, t) in next_step.items():
            for _ in range(rng.integers(1, 5)):
                ended = rng.random() < 0.15
                rows.append((number, eps_id, agent, t, ended))
                number += 1
                eps_id, t = (eps_id + 2, 0) if ended else (eps_id, t + 1)
            next_step[env, agent] = eps_id, t
        names = ("n", "eps_id", "agent_index", "t", "terminateds")
        yield SampleBatch(dict(zip(names, zip(*rows, strict=True), strict=True)))


def slow_sequences(held, burn_in, length):
    """Every sequence that can be drawn from the rows in `held`."""
    sequences = set()
    for row in range(held.count):
        same = np.logical_and(
            *(held[name] == held[name][row] for name in ("eps_id", "agent_index"))
        )
        episode = held["n"][same].tolist()
        places = episode.index(held["n"][row]) + np.arange(-burn_in, length)
        sequences.add(tuple(np.take(episode, places, mode="clip").tolist()))
    return sequences


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(
    capacity=st.integers(1, 40),
    burn_in=st.integers(0, 4),
    length=st.integers(2, 6),
    seed=st.integers(0, 100),
)
def test_sequences_follow_episodes_across_fragments_and_never_into_overwritten_rows(
    capacity, burn_in, length, seed
):
    buffer, added = sequential(capacity, length, burn_in, batch_size=800 * length), []
    for fragment in interleaved_fragments(np.random.default_rng(seed), 8):
        buffer.add(fragment)
        added.append(fragment)
    held = concat_batches(added)[-capacity:]
    assert sequences_of(buffer, burn_in + length) == slow_sequences(held, burn_in, length)


def test_a_gap_in_an_episode_is_not_bridged(steps):
    buffer = sequential(burn_in=0)
    buffer.add(steps(0, 2, eps_id=[7, 7], t=[0, 1]))
    buffer.add(steps(2, 3, eps_id=[7], t=[5]))
    assert sequences_of(buffer, 3) == {(0, 1, 1), (1, 1, 1), (2, 2, 2)}


def test_the_end_flags_of_n_step_rows_do_not_cut_an_episode_short(steps):
    buffer = sequential(burn_in=0)
    buffer.add(steps(0, 3, eps_id=[7] * 3, t=range(3), terminateds=[True] * 3))
    assert sequences_of(buffer, 3) == {(0, 1, 2), (1, 2, 2), (2, 2, 2)}


def test_without_episode_ids_a_sequence_stays_within_its_batch_and_episode(steps):
    buffer = sequential(burn_in=0)
    buffer.add(steps(0, 3, terminateds=[True, False, False]))
    buffer.add(steps(3, 4, terminateds=[False]))
    assert sequences_of(buffer, 3) == {(0, 0, 0), (1, 2, 2), (2, 2, 2), (3, 3, 3)}


def test_only_trained_rows_carry_the_importance_weight_and_take_new_priorities(steps):
    buffer = sequential(prioritized_replay_alpha=1.0, prioritized_replay_beta=1.0)
    buffer.add(steps(0, 2))
    batch = buffer.replay()
    errors = np.where(batch["batch_indexes"] < 0, np.nan, 1.0 + 3.0 * batch["n"])
    buffer.update_priorities(batch["batch_indexes"], errors)
    weights = buffer.replay()["weights"].reshape(-1, 5).astype(float).round(3)
    assert {tuple(row) for row in weights} == {(0, 0, 1, 1, 0), (0, 0, 0.25, 0, 0)}


@pytest.mark.parametrize("saved_length", [1, 3])
@pytest.mark.parametrize("capacity", [15, 100])
def test_episodes_go_on_after_a_restore_into_other_settings(saved_length, capacity):
    fragments = list(interleaved_fragments(np.random.default_rng(0), 5))
    saved, restored = sequential(100, saved_length, burn_in=0), sequential(capacity, 3, 2, 3000)
    for fragment in fragments[:-1]:
        saved.add(fragment)
    restored.load_state_dict(saved.state_dict())
    restored.add(fragments[-1])
    assert sequences_of(restored) == slow_sequences(concat_batches(fragments)[-capacity:], 2, 3)


def test_episodes_that_never_end_are_forgotten_with_their_rows(steps):
    buffer = sequential(capacity=10)
    for n in range(100):
        buffer.add(steps(n, n + 1, eps_id=[n]))
    links = buffer.state_dict()["contents"]["tables"]["default_policy"]["links"]
    assert len(links["loose_ends"]) == 10
