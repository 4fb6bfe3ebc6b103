import pytest
import slicer

from ISARegistrationLib.Logic import Logic
from ISARegistrationLib.Scene import Nodes, Ownership
from samples import create_block_labels, create_sinusoidal_transform
from scenes import addKnownResult, addVolume, getNodeIds

IMAGE = create_block_labels()
TRANSFORM = create_sinusoidal_transform(IMAGE)


@pytest.fixture
def hierarchy(scene):
    return slicer.vtkMRMLSubjectHierarchyNode.GetSubjectHierarchyNode(scene)


def test_a_result_is_removed_with_its_nodes_and_folder(hierarchy, tmp_path):
    volume = addVolume(IMAGE)
    nodeIds = getNodeIds()
    Logic().removeResult(addKnownResult(volume, volume, TRANSFORM, tmp_path))
    assert getNodeIds() == nodeIds
    assert not hierarchy.GetItemByName("known")


def test_a_volume_that_another_result_uses_is_kept_and_becomes_an_input(hierarchy, tmp_path):  # noqa: ARG001
    template = addVolume(IMAGE)
    first = addKnownResult(template, template, TRANSFORM, tmp_path)
    second = addKnownResult(template, first.volume, TRANSFORM, tmp_path)
    table = first.table
    Logic().removeResult(first)
    assert Nodes.isPresent(second.subject)
    assert not Nodes.isPresent(table)
    assert Ownership.getByproducts() == [second.volume, second.table]


def test_a_node_that_was_moved_out_of_the_folder_is_kept(hierarchy, tmp_path):
    template = addVolume(IMAGE)
    result = addKnownResult(template, template, TRANSFORM, tmp_path)
    volume = result.volume
    hierarchy.SetItemParent(hierarchy.GetItemByDataNode(volume), hierarchy.GetSceneItemID())
    Logic().removeResult(result)
    assert Nodes.isPresent(volume)
