"""The public names and signatures are promised for good.

public_api.txt holds all that `flowrl`, `flowrl.configs` and `flowrl.testing` export, and the
promised members of their classes. Add a line for anything new. One that is there may only gain
optional arguments.
"""

import inspect
import re
import subprocess
import sys
import typing
from pathlib import Path

import flowrl
import flowrl.configs
import flowrl.testing
from flowrl.policies.player import Player
from flowrl.search.player import SearchPlayer
from flowrl.workers.episodes import Episode

RECORD = Path(__file__).with_name("public_api.txt")
MEMBER = re.compile(r"flowrl\.(?:testing\.|configs\.)?[A-Z]\w*\.(\w+)")


def signature_of(function):
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(parameters))


def is_ours(value):
    return getattr(value, "__module__", "").startswith("flowrl.")


def members_of(cls):
    """Its public methods and properties."""
    for name in dir(cls):
        owner = next(base for base in cls.__mro__ if name in vars(base))
        if not name.startswith("_") and is_ours(owner):
            member = getattr(cls, name)
            is_method = callable(member) and not inspect.isclass(member)
            yield name + signature_of(member) if is_method else name


def describe(module):
    for name in sorted(module.__all__):
        path, value = f"{module.__name__}.{name}", getattr(module, name)
        if typing.get_origin(value):
            yield path
        elif inspect.isclass(value):
            yield path + (signature_of(value.__init__) if is_ours(value.__init__) else "")
            yield from (f"{path}.{member}" for member in members_of(value))
        elif inspect.isroutine(value):
            yield path + signature_of(value)
        elif not inspect.ismodule(value):
            yield f"{path} = {value!r}"


def public_api():
    return [*describe(flowrl), *describe(flowrl.configs), *describe(flowrl.testing)]


def test_names_and_signatures_are_as_recorded():
    recorded, present = set(RECORD.read_text().splitlines()), public_api()
    assert recorded - set(present) == set()
    assert [line for line in present if not MEMBER.match(line) and line not in recorded] == []


def test_what_users_are_handed_but_never_import():
    assert [signature_of(f) for f in (Player.compute_action, Player.initial_state)] == [
        "(obs, explore=False, *, state=None, episode_start=False, agent_id=None)",
        "()",
    ]
    assert [signature_of(f) for f in (SearchPlayer.compute_action, SearchPlayer.search)] == [
        "(obs, explore=False, *, env=None, **options)",
        "(obs, env, explore=False, *, return_so_far=None)",
    ]


def test_the_attributes_that_the_manual_names():
    with flowrl.PPO("CartPole-v1") as algorithm:
        policy = algorithm.get_policy()
        promised = {
            "config plan workers": algorithm,
            "seed": algorithm.workers,
            "model config observations actions": policy,
            "policy": Player(policy),
            "inqueue outqueue": flowrl.LearnerThread(algorithm.workers),
            "episode_id env_index length total_reward custom_metrics user_data last_obs "
            "last_action last_reward last_info": Episode(0, 0),
        }
        for names, owner in promised.items():
            assert [name for name in names.split() if not hasattr(owner, name)] == []


def test_streams_load_neither_torch_nor_gymnasium():
    script = (
        "import sys, flowrl; assert flowrl.LocalIterator('ab').take(2) == ['a', 'b']; "
        "print(sorted({'torch', 'gymnasium', 'ray'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
