"""Typed fields of a parameter node, each stored under an explicit key.

The text formats are those of Slicer's `parameterNodeWrapper`, which wrote the scenes of 0.4.0. That wrapper
derives its keys from attribute names and needs Qt.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Protocol

import slicer

type NodePair = tuple[slicer.vtkMRMLNode, slicer.vtkMRMLNode]
_MAX_PAIR_COUNT = 10_000


class NodeWrapper(Protocol):
    node: slicer.vtkMRMLScriptedModuleNode


class Field[T]:
    """A descriptor for the parameter `key`. A missing or invalid stored value reads as `default`."""

    def __init__(self, key: str, default: T) -> None:
        self.key, self.default = key, default

    def __get__(self, wrapper: NodeWrapper, owner: type | None = None) -> T:
        if wrapper.node.HasParameter(self.key):
            with suppress(ValueError, KeyError):
                return self.parseValue(wrapper.node.GetParameter(self.key))
        return self.default

    def __set__(self, wrapper: NodeWrapper, value: T) -> None:
        wrapper.node.SetParameter(self.key, str(value))

    def parseValue(self, text: str) -> T:
        raise NotImplementedError


class TextField(Field[str]):
    def __init__(self, key: str) -> None:
        super().__init__(key, "")

    def parseValue(self, text: str) -> str:
        return text


class ListField(Field[list[str | int]]):
    """A list of strings and integers, stored as JSON."""

    def __init__(self, key: str) -> None:
        super().__init__(key, [])

    def __set__(self, wrapper: NodeWrapper, value: list[str | int]) -> None:
        wrapper.node.SetParameter(self.key, json.dumps(value))

    def parseValue(self, text: str) -> list[str | int]:
        return list(json.loads(text))


class BoolField(Field[bool]):
    def __init__(self, key: str, default: bool = False) -> None:
        super().__init__(key, default)

    def parseValue(self, text: str) -> bool:
        return text == "True"


class NumberField[T: float](Field[T]):
    """A number of the type of `default`, clamped to [`minimum`, `maximum`]."""

    def __init__(self, key: str, default: T, minimum: float, maximum: float) -> None:
        super().__init__(key, default)
        self.minimum, self.maximum = minimum, maximum

    def parseValue(self, text: str) -> T:
        return type(self.default)(min(self.maximum, max(self.minimum, float(text))))


class ChoiceField[T](Field[T]):
    """One of `choices`, stored as its `str`. A mapping also gives each choice's display label."""

    def __init__(self, key: str, default: T, choices: Iterable[T]) -> None:
        super().__init__(key, default)
        self.labels: dict[T, str] = (
            dict(choices) if isinstance(choices, Mapping) else {choice: str(choice) for choice in choices}
        )

    def parseValue(self, text: str) -> T:
        return {str(choice): choice for choice in self.labels}[text]


class NodeField:
    """A reference to a node of one of `classNames`, or None.

    With several classes, the reference role is `key.INDEX`: append new classes, and never reorder them.
    """

    def __init__(self, key: str, *classNames: str) -> None:
        self.classNames = classNames
        self._roles = [f"{key}.{index}" for index in range(len(classNames))] if classNames[1:] else [key]

    def __get__(self, wrapper: NodeWrapper, owner: type | None = None) -> slicer.vtkMRMLNode:
        return next(filter(None, map(wrapper.node.GetNodeReference, self._roles)), None)

    def __set__(self, wrapper: NodeWrapper, node: slicer.vtkMRMLNode | None) -> None:
        if node is self.__get__(wrapper):
            return
        with slicer.util.NodeModify(wrapper.node):
            for role, className in zip(self._roles, self.classNames, strict=True):
                wrapper.node.SetNodeReferenceID(role, node.GetID() if node and node.IsA(className) else None)
            wrapper.node.Modified()


class NodePairsField:
    """A list of pairs of nodes. A pair is omitted once either of its nodes has been deleted.

    The parameter `key` holds the count, and the reference roles are `key.INDEX.0` and `key.INDEX.1`.
    """

    def __init__(self, key: str) -> None:
        self._key, self._count = key, NumberField(key, 0, 0, _MAX_PAIR_COUNT)

    def __get__(self, wrapper: NodeWrapper, owner: type | None = None) -> list[NodePair]:
        getNode = wrapper.node.GetNodeReference
        indices = range(self._count.__get__(wrapper))
        pairs = [(getNode(f"{self._key}.{index}.0"), getNode(f"{self._key}.{index}.1")) for index in indices]
        return list(filter(all, pairs))

    def __set__(self, wrapper: NodeWrapper, pairs: Sequence[NodePair]) -> None:
        with slicer.util.NodeModify(wrapper.node):
            for index in range(max(len(pairs), self._count.__get__(wrapper))):
                for side in (0, 1):
                    nodeId = pairs[index][side].GetID() if index < len(pairs) else None
                    wrapper.node.SetNodeReferenceID(f"{self._key}.{index}.{side}", nodeId)
            self._count.__set__(wrapper, len(pairs))
            wrapper.node.Modified()
