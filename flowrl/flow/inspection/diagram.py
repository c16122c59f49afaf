"""A plan as boxes and arrows, which every drawing and outline is made from."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from flowrl.flow.node import Node, all_nodes, resources_of, walk
from flowrl.flow.resource import Resource, Use

_LONGEST_TITLE = 24


@dataclass(eq=False)
class Box:
    """A node, or a resource and any others just like it."""

    kind: str  # "step", "join", or a resource's kind.
    title: str
    settings: list[str]
    verb: str = ""
    given_name: str = ""
    remote_steps: list[str] = field(default_factory=list)
    copies: int = 1

    @property
    def is_node(self) -> bool:
        return self.kind in ("step", "join")

    @property
    def heading(self) -> str:
        return self.title if self.copies == 1 else f"{self.copies} × {self.title}"


class Arrow(NamedTuple):
    tail: Box
    head: Box
    kind: Literal["stream", "reads", "writes", "uses"]
    label: str = ""

    @property
    def resource(self) -> Box:
        """The end that is read, written or used."""
        return self.tail if self.kind == "reads" else self.head


class Diagram:
    """Building one pulls nothing and starts nothing."""

    def __init__(self, root: Node) -> None:
        nodes = all_nodes(root)
        resources = resources_of(nodes)
        users: list[Node | Resource] = [*nodes, *resources]
        uses = [(user, use) for user in users for use in user.uses()]
        box_of = {id(node): _node_box(node) for node in nodes} | _resource_boxes(resources, uses)
        self.root = box_of[id(root)]
        self.boxes = list(dict.fromkeys(box_of.values()))
        self.arrows = [
            Arrow(box_of[id(source)], box_of[id(node)], "stream", label)
            for node in nodes
            for source, label in zip(node.inputs, node.input_labels(), strict=True)
        ]
        own = set(walk(root))
        self.arrows += [
            Arrow(box_of[id(held)], box_of[id(node)], "stream", "held by it")
            for node in nodes
            for held in node.held_plans()
            if held not in own
        ]
        for node in nodes:
            if node.subplan is not None and node is not root:
                box_of[id(node)].given_name = node.given_name or node.subplan.title
        arrows = (_use_arrow(box_of[id(user)], box_of[id(use.resource)], use) for user, use in uses)
        self.arrows += _without_clutter(list(dict.fromkeys(arrows)))

    def into(self, box: Box, kind: str) -> list[Arrow]:
        return [arrow for arrow in self.arrows if arrow.head is box and arrow.kind == kind]


def _node_box(node: Node) -> Box:
    return Box(
        "join" if len(node.inputs) > 1 else "step",
        node.title,
        [f"{key}={value!r}" for key, value in node.settings().items()],
        verb="" if node.verb in ("source", node.title) else node.verb,
        given_name=node.given_name or "",
        remote_steps=node.remote_steps(),
    )


def _resource_boxes(
    resources: Sequence[Resource], uses: Sequence[tuple[Node | Resource, Use]]
) -> dict[int, Box]:
    """Resources that look alike and have the same users, as replay shards do, share a box."""
    alike: defaultdict[object, list[Resource]] = defaultdict(list)
    for resource in resources:
        users = frozenset((id(user), use.access) for user, use in uses if use.resource is resource)
        alike[resource.kind, resource.describe(), users].append(resource)
    boxes: dict[int, Box] = {}
    for group in alike.values():
        box = Box(group[0].kind, *_title_and_settings(group[0]), copies=len(group))
        boxes |= {id(resource): box for resource in group}
    return boxes


def _title_and_settings(resource: Resource) -> tuple[str, list[str]]:
    """`Name(a=1, b=2)` is split. A long phrase goes under the name of the resource's class."""
    text = resource.describe()
    if call := re.fullmatch(r"(\w+)\((.*)\)", text):
        return call[1], call[2].split(", ") if call[2] else []
    return (type(resource).__name__, [text]) if len(text) > _LONGEST_TITLE else (text, [])


def _use_arrow(user: Box, resource: Box, use: Use) -> Arrow:
    tail, head = (resource, user) if use.access == "reads" else (user, resource)
    return Arrow(tail, head, use.access, use.label)


def _without_clutter(arrows: list[Arrow]) -> list[Arrow]:
    """Half of a plan uses its workers or its thread, so only their reads and writes are shown."""
    definite = [arrow for arrow in arrows if arrow.kind != "uses"]

    def adds_nothing(arrow: Arrow) -> bool:
        return any(
            arrow.head in other[:2]
            and (arrow.head.kind in ("workers", "thread") or arrow.tail in other[:2])
            for other in definite
        )

    return [
        arrow
        for arrow in arrows
        if arrow.tail is not arrow.head and not (arrow.kind == "uses" and adds_nothing(arrow))
    ]
