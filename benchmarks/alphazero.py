"""What AlphaZero achieves on the built-in envs, and how fast it searches.

    python benchmarks/alphazero.py [tictactoe connect4 knapsack cartpole speed memory] [--seed N]

With no names it runs them all.
"""

import argparse
import functools
import math
import random
import statistics
import time
import tracemalloc

import gymnasium
import numpy as np
import torch

import flowrl as fl
from flowrl.search.mcts import Game
from flowrl.search.simulator import Simulator
from flowrl.training.presets import default_stop

TIC_TAC_TOE = "flowrl/TicTacToe-v0"


def make(env_id, seed):
    return fl.AlphaZero(env_id, **fl.preset("alphazero", env_id), seed=seed)


def before_and_after(env_id, seed, measure):
    """Print `measure(algorithm)` for the untrained network, and after the preset's budget."""
    with make(env_id, seed) as algorithm:
        print(f"  untrained: {measure(algorithm)}")
        wall, cpu = time.perf_counter(), time.process_time()
        result = algorithm.run(default_stop("alphazero", env_id), progress=False)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        print(
            f"  training: {result['timesteps_total']:,} steps in {wall:.0f} s "
            f"({cpu:.0f} s of CPU), to a mean return of {result['episode_reward_mean']:.3g}"
        )
        print(f"  trained: {measure(algorithm)}")


def score(result):
    return f"{result['wins']} wins, {result['draws']} draws, {result['losses']} losses"


def legal(obs):
    return np.flatnonzero(obs["action_mask"]).tolist()


def every_game(algorithm, seat):
    """The agent's outcome in each game that any opponent, and so a perfect one, could play."""
    env = gymnasium.make(TIC_TAC_TOE)

    def outcomes(state):
        obs, agents_turn = env.set_state(state), env.current_player == seat
        for move in [algorithm.compute_action(obs, env=env)] if agents_turn else legal(obs):
            env.set_state(state)
            _, reward, over, _, _ = env.step(move)
            yield from [reward if agents_turn else -reward] if over else outcomes(env.get_state())

    env.reset()
    return list(outcomes(env.get_state()))


def tictactoe(seed):
    def measure(algorithm):
        games = [every_game(algorithm, seat) for seat in (0, 1)]
        first, second = (f"{outcomes.count(-1)} of {len(outcomes)}" for outcomes in games)
        alone = algorithm.evaluate(2000, opponent="random", search=False)
        return (
            f"of all possible games the search loses {first} moving first and {second} moving "
            f"second; the network alone against random play has {score(alone)}"
        )

    before_and_after(TIC_TAC_TOE, seed, measure)


def rollout_search(obs, env, simulations, rng):
    """Plain UCT: no network, and one random game from each new leaf."""
    root, statistics_of = env.get_state(), {}  # By path: [visits, the last mover's total].

    def bound(path, move):
        visits, total = statistics_of[*path, move]
        return total / visits + math.sqrt(2 * math.log(statistics_of[path][0]) / visits)

    for _ in range(simulations):
        seen, path, movers, over = env.set_state(root), (), [], False
        statistics_of.setdefault((), [0, 0.0])[0] += 1
        while not over and path in statistics_of:
            untried = [move for move in legal(seen) if (*path, move) not in statistics_of]
            move = (
                rng.choice(untried)
                if untried
                else max(legal(seen), key=functools.partial(bound, path))
            )
            path, movers = (*path, move), [*movers, mover := env.current_player]
            seen, reward, over, _, _ = env.step(move)
        while not over:
            mover = env.current_player
            seen, reward, over, _, _ = env.step(rng.choice(legal(seen)))
        for depth, player in enumerate(movers, start=1):
            entry = statistics_of.setdefault(path[:depth], [0, 0.0])
            entry[0] += 1
            entry[1] += reward if player == mover else -reward
    return max(legal(obs), key=lambda move: statistics_of.get((move,), [0, 0.0]))


def connect4(seed):
    def measure(algorithm):
        simulations = algorithm.config.mcts_config.num_simulations
        opponent = functools.partial(
            rollout_search, simulations=simulations, rng=random.Random(seed)
        )
        result = algorithm.evaluate(200, opponent=opponent)
        return f"{score(result)} against rollout search, at {simulations} simulations each"

    before_and_after("flowrl/ConnectFour-v0", seed, measure)


def knapsack(seed):
    def measure(algorithm):
        searching, alone = (algorithm.evaluate(500, search=search) for search in (True, False))
        return (
            f"{searching['episode_reward_mean']:.1%} of the optimum on unseen instances, and "
            f"{alone['episode_reward_mean']:.1%} by the network alone"
        )

    before_and_after("flowrl/Knapsack-v0", seed, measure)


def cartpole(seed):
    def measure(algorithm):
        return f"{algorithm.evaluate(16)['episode_reward_mean']:.0f} in evaluation"

    before_and_after("CartPole-v1", seed, measure)


def simulations_per_second(behavior, num_games, num_moves):
    """In CPU time, over self-play with `num_games` games at once."""
    envs = [gymnasium.make(TIC_TAC_TOE) for _ in range(num_games)]
    observations = [env.reset()[0] for env in envs]
    games = [Game(Simulator(env)) for env in envs]
    started = time.process_time()
    for _ in range(num_moves // num_games):
        stored = np.stack([behavior.observations.encode(obs) for obs in observations])
        for slot, result in enumerate(behavior.search(games, stored, explore=True)):
            obs, _, over, _, _ = envs[slot].step(result.action)
            observations[slot] = envs[slot].reset()[0] if over else obs
    return num_moves * behavior.settings.num_simulations / (time.process_time() - started)


def speed(seed):
    """The same search and network, with the leaves valued in the two ways."""

    @torch.no_grad()
    def by_torch(obs):
        features = torch.from_numpy(policy.observations.features(obs))
        log_priors, values = policy.forward({"obs": features})
        priors = log_priors.exp().numpy()
        return np.where(batched.legal_actions(obs), priors, -1), values.numpy()

    with make(TIC_TAC_TOE, seed) as algorithm:
        policy, num_games = algorithm.get_policy(), algorithm.config.num_envs_per_worker
        batched, one_by_one = policy.make_behavior(), policy.make_behavior()
        for behavior in (batched, one_by_one):
            behavior.load(policy.snapshot())
        one_by_one.evaluate = by_torch
        runs = [
            (
                simulations_per_second(batched, num_games, 32 * num_games),
                simulations_per_second(one_by_one, 1, 8 * num_games),
            )
            for _ in range(5)
        ]
    ours, plain = map(statistics.median, zip(*runs, strict=True))
    print(f"  {num_games} games at once: {ours:,.0f} simulations a second")
    print(f"  one leaf for each torch call: {plain:,.0f}, so {ours / plain:.1f} times as many")


def memory(seed):
    with make(TIC_TAC_TOE, seed) as algorithm:
        tracemalloc.start()
        worker, games = algorithm.workers.local_worker(), 0
        for goal in (1000, 2000, 4000):  # No result is taken, so all their statistics are kept.
            while games < goal:
                games += int(worker.sample()["terminateds"].sum())
            held, peak = (size / 2**20 for size in tracemalloc.get_traced_memory())
            print(f"  after {games:,} games: {held:.2f} MiB held, {peak:.2f} MiB at the peak")
        tracemalloc.stop()


if __name__ == "__main__":
    benchmarks = {f.__name__: f for f in (tictactoe, connect4, knapsack, cartpole, speed, memory)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="name", help=", ".join(benchmarks))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - benchmarks.keys():
        parser.error(f"There is no benchmark {unknown.pop()!r}, only {', '.join(benchmarks)}.")
    for name in arguments.names or benchmarks:
        print(name, flush=True)
        benchmarks[name](arguments.seed)
