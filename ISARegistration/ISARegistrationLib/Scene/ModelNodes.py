"""Learned models in the scene: text nodes that hold the .npz file in base64, so that scenes keep them."""

from __future__ import annotations

import base64
import binascii
from pathlib import Path

import slicer

from isareg.data.model import Model
from isareg.errors import IsaregError
from isareg.io.atomic import check_outputs, write_outputs
from isareg.io.models import MODEL_SUFFIXES, read_model
from isareg.io.temporary import create_temporary_directory
from ISARegistrationLib.Scene import Keys, Nodes
from ISARegistrationLib.Translation import _


def loadModel(path: str | Path, name: str) -> slicer.vtkMRMLTextNode:
    """Add a text node called `name` that holds the model file at `path`."""
    read_model(path)  # raises IsaregError for any other file
    text = base64.b64encode(Path(path).read_bytes()).decode()
    node = Nodes.addNode("vtkMRMLTextNode", name)
    node.SetText(text)
    node.SetAttribute(Keys.MODEL_ATTRIBUTE, "base64")
    return node


def readModel(node: slicer.vtkMRMLTextNode) -> Model:
    """Decode the model in `node`. Raises IsaregError if it holds none."""
    with create_temporary_directory() as directory:
        path = writeModel(node, str(directory / "model.npz"))
        try:
            return read_model(path)
        except IsaregError as error:
            raise IsaregError(str(error).replace(path, node.GetName())) from error


def selectModel(node: slicer.vtkMRMLTextNode | None, contrastCount: int) -> slicer.vtkMRMLTextNode | None:
    """Return the model `node` if it has `contrastCount` networks, and otherwise None."""
    return node if node and len(readModel(node).networks) == contrastCount else None


def writeModel(node: slicer.vtkMRMLTextNode, path: str) -> str:
    """Write the .npz file in `node` to the temporary file `path`, and return `path`."""
    try:
        Path(path).write_bytes(base64.b64decode(node.GetText() or ""))
    except (binascii.Error, ValueError) as error:
        raise IsaregError(_("{name} is not a model.").format(name=node.GetName())) from error
    return path


def saveModel(node: slicer.vtkMRMLTextNode, path: str) -> None:
    """Write the model in `node` atomically to the user's file `path`."""
    check_outputs([(path, MODEL_SUFFIXES)])
    write_outputs({path: lambda staged: writeModel(node, str(staged))})
