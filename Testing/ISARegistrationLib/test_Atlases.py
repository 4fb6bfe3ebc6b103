import pytest
import slicer

from isareg.errors import IsaregError
from ISARegistrationLib import Example, Labels
from ISARegistrationLib.Logic import Logic
from ISARegistrationLib.Panel.Parameters import Parameters
from ISARegistrationLib.Scene import Geometry
from ISARegistrationLib.Tasks.LabelMatching import MatchedLabels
from samples import assert_same_volume, create_block_labels
from scenes import addNode, addSegmentation, addVolume, getTableRows, getVoxels

pytestmark = pytest.mark.usefixtures("scene")


def getMasks(segmentation, volume):
    (layer,) = Labels.getLayers(segmentation)
    voxels = layer.resampleToGrid(Geometry.getWorldGrid(volume))
    return {label.name: voxels == label.value for label in layer.labels}


def test_the_segmentation_has_the_atlases_names_and_colours_whatever_their_values():
    (volume, truth), (atlas, atlasLabels) = Example.load(32)
    reversedMasks = {name.upper(): mask for name, mask in reversed(getMasks(atlasLabels, atlas).items())}
    atlases = [(atlas, atlasLabels), (atlas, addSegmentation(atlas, **reversedMasks))]

    result = Logic().segment(volume, atlases, wait=True, preset="fast", stages=("rigid",)).result

    masks, expectedMasks = getMasks(result.segmentation, volume), getMasks(truth, volume)
    assert list(masks) == list(expectedMasks)
    for index, (name, mask) in enumerate(masks.items()):
        actual, expected = (
            n.GetSegmentation().GetNthSegment(index) for n in (result.segmentation, atlasLabels)
        )
        assert actual.GetColor() == expected.GetColor()
        assert float(getTableRows(result.table)[name][0]) == pytest.approx(mask.sum() * 6**3)
    actual, expected = masks["White matter"], expectedMasks["White matter"]
    assert 2 * (actual & expected).sum() / (actual.sum() + expected.sum()) > 0.75
    confidence = getVoxels(result.confidence)
    assert confidence[actual & expected].mean() > confidence[actual & ~expected].mean() > 0
    matched = MatchedLabels([labels for _volume, labels in atlases])
    assert_same_volume(*(matched.createImage(index, Geometry.getWorldGrid(atlas)) for index in (0, 1)))


def test_a_label_map_takes_names_only_from_a_colour_table_of_its_own():
    labelMap = addVolume(create_block_labels(), kind="LabelMapVolume")
    assert MatchedLabels([labelMap]).createSegments()[3].GetName() == "label 3"
    colors = addNode("ColorTable")
    colors.SetTypeToUser()
    colors.SetNumberOfColors(4)
    colors.SetColor(3, "liver", 0.2, 0.4, 0.6)
    labelMap.GetDisplayNode().SetAndObserveColorNodeID(colors.GetID())

    segments = MatchedLabels([labelMap]).createSegments()

    assert {value: segment.GetName() for value, segment in segments.items()} == {3: "liver", 700: "label 700"}
    assert segments[3].GetColor() == pytest.approx((0.2, 0.4, 0.6), abs=0.01)


def test_an_atlas_without_labels_is_rejected():
    volume = addVolume(create_block_labels())
    with pytest.raises(IsaregError, match="list of pairs"):
        Logic().segment(volume, [volume])
    with pytest.raises(IsaregError, match="blank has no labelled voxel"):
        Logic().segment(volume, [(volume, addNode("Segmentation", "blank"))], wait=True)


def test_deleting_a_node_drops_only_its_atlas():
    parameters = Parameters(addNode("ScriptedModule"))
    atlases = [(addNode("ScalarVolume"), addNode("Segmentation")) for _ in range(3)]
    parameters.atlases = atlases
    slicer.mrmlScene.RemoveNode(atlases[0][1])
    assert parameters.atlases == atlases[1:]
    parameters.atlases = atlases[2:]
    assert not parameters.node.HasNodeReferenceID(None, atlases[1][0].GetID())
