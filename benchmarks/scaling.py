"""How sampling scales, how Ray compares with processes, and what a fragment costs the driver.

python benchmarks/scaling.py [efficiency] [ppo] [costs] [--backend multiprocess|ray]

For Ray it starts a cluster of two nodes on this machine, which talks only to loopback.
"""

import argparse
import contextlib
import functools
import os
import pickle
import statistics
import tempfile
import time
from collections.abc import Iterator

import cloudpickle
import slow_env
from contenders.loopback import keep_ray_on_loopback

import flowrl as fl

SMALL = {"model": {"fcnet_hiddens": [64, 64]}}
WORKER_COUNTS = {"multiprocess": (1, 8, 32), "ray": (1, 8)}
PPO_CARTPOLE = SMALL | {
    "num_workers": 2,
    "num_envs_per_worker": 8,
    "rollout_fragment_length": 128,
    "train_batch_size": 2048,
    "num_sgd_iter": 4,
    "sgd_minibatch_size": 256,
}
REPEATS = 5
ROUNDS = 12


@contextlib.contextmanager
def local_cluster() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as home:
        keep_ray_on_loopback(home)
        os.environ.update(RAY_enable_worker_prestart="0", RAY_prestart_worker_first_driver="0")
        import ray
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            for _ in range(2):
                cluster.add_node(num_cpus=8, object_store_memory=2**28, include_dashboard=False)
            ray.init(address=cluster.address)
            yield
        finally:
            ray.shutdown()
            cluster.shutdown()


def steps_per_second(plan: fl.LocalIterator, items: int) -> float:
    counters = plan.metrics.counters
    steps, started = counters[fl.STEPS_SAMPLED_COUNTER], time.perf_counter()
    plan.take(items)
    return (counters[fl.STEPS_SAMPLED_COUNTER] - steps) / (time.perf_counter() - started)


def workers_cpu_s(workers: fl.WorkerSet) -> float:
    return sum(workers.foreach_worker(lambda _: time.process_time())[1:])


def efficiency(backends: list[str]) -> None:
    """Synchronous rounds of 50 steps from each worker, of an env that sleeps 5 ms a step."""
    cloudpickle.register_pickle_by_value(slow_env)
    print("| Backend | Workers | Steps/s | Efficiency | Workers' CPU, µs a step |")
    print("|---|--:|--:|--:|--:|")
    for backend in backends:
        rates = {}
        for count in WORKER_COUNTS[backend]:
            settings = {"num_workers": count, "rollout_fragment_length": 50, "backend": backend}
            env = slow_env.SlowCartPole
            with fl.WorkerSet(env, fl.PPOPolicy, policy_config=SMALL, **settings) as workers:
                rollouts = fl.ParallelRollouts(workers)
                rollouts.take(2)
                spent = workers_cpu_s(workers)
                rates[count] = steps_per_second(rollouts, ROUNDS)
                micros = 1e6 * (workers_cpu_s(workers) - spent) / (ROUNDS * workers.steps_per_round)
            share = rates[count] / rates[1] / count
            print(f"| {backend} | {count} | {rates[count]:,.0f} | {share:.0%} | {micros:.0f} |")


def ppo(backends: list[str]) -> None:
    """The ppo-cartpole workload on two workers: the median of interleaved runs."""
    with contextlib.ExitStack() as stack:
        runs = [fl.PPO("CartPole-v1", PPO_CARTPOLE, seed=0, backend=name) for name in backends]
        for run in runs:
            stack.enter_context(run).plan.take(10)
        rounds = [[steps_per_second(run.plan, 20) for run in runs] for _ in range(REPEATS)]
    rates = [statistics.median(column) for column in zip(*rounds, strict=True)]
    print("| Backend | ppo-cartpole, steps/s | Share |\n|---|--:|--:|")
    for backend, rate in zip(backends, rates, strict=True):
        print(f"| {backend} | {rate:,.0f} | {rate / rates[0]:.0%} |")


def cpu_ms(function, repeats: int) -> float:
    """The driver's CPU time for one call, over all of its threads."""
    function()
    started = time.process_time()
    for _ in range(repeats):
        function()
    return 1000 * (time.process_time() - started) / repeats


def fragment_ms(
    backend: str, padding: int = 0, width: int = 64, new_weights: bool = False
) -> float:
    """The driver's CPU time for a small fragment, with `padding` more bytes."""

    def pad(batch: fl.SampleBatch) -> tuple:
        return batch, batch["obs"].ravel()[:1].repeat(padding // 4)

    def fetch() -> None:
        if new_weights:
            workers.sync_weights()
        next(fragments)

    settings = {"num_workers": 1, "rollout_fragment_length": 8, "backend": backend}
    model = {"model": {"fcnet_hiddens": [width, width]}}
    with fl.WorkerSet("CartPole-v1", fl.PPOPolicy, policy_config=model, **settings) as workers:
        fragments = fl.ParallelRollouts(workers, mode="raw").for_each(pad).gather_async()
        return cpu_ms(fetch, 200)


def costs(backends: list[str]) -> None:
    """The inputs of the capacity model in docs/scaling.md. CPU times, so load matters little."""
    print("| Driver, CPU ms | A fragment | Each MiB of it | New weights, 64×64 | 512×512 |")
    print("|---|--:|--:|--:|--:|")
    for backend in backends:
        base = fragment_ms(backend)
        per_mib = (fragment_ms(backend, padding=4 * 2**20) - base) / 4
        small, large = (fragment_ms(backend, 0, width, True) - base for width in (64, 512))
        print(f"| {backend} | {base:.2f} | {per_mib:.2f} | {small:.2f} | {large:.2f} |")

    print("\n| CartPole-v1 | Weights, KiB | Bytes a step | Sampling, µs a step | Learning, µs |")
    print("|---|--:|--:|--:|--:|")
    for width in (64, 512):
        settings = {"model": {"fcnet_hiddens": [width, width]}, "num_envs_per_worker": 16}
        with fl.APPO("CartPole-v1", settings, num_workers=0, learner_threads=1) as appo:
            sample = appo.workers.local_worker().sample
            batch, policy = sample(), appo.get_policy()
            sampling = cpu_ms(sample, 20)
            learn = functools.partial(policy.learn_on_batch, batch)
            learning = min(cpu_ms(learn, 10) for _ in range(3))  # The first updates compile.
        kib, size = policy.weights.size * 4 / 1024, len(pickle.dumps(batch)) / batch.count
        micros = " | ".join(f"{1000 * ms / batch.count:.1f}" for ms in (sampling, learning))
        print(f"| APPO, {width}×{width} | {kib:,.0f} | {size:.0f} | {micros} |")


def main() -> None:
    parts = {part.__name__: part for part in (efficiency, ppo, costs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}; by default all")
    parser.add_argument("--backend", choices=WORKER_COUNTS, help="by default both")
    options = parser.parse_args()
    chosen = [parts[name] for name in options.parts or parts]
    backends = [options.backend] if options.backend else list(WORKER_COUNTS)
    with local_cluster() if "ray" in backends else contextlib.nullcontext():
        for part in chosen:
            part(backends)
            print(flush=True)


if __name__ == "__main__":
    main()
