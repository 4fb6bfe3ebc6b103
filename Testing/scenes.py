"""Nodes for the tests of the Slicer side. It works on the slicer-core wheel and in desktop Slicer."""

import subprocess
import time

import numpy as np
import SimpleITK as sitk
import slicer
import vtk

from isareg.data.grid import Grid
from isareg.report import Report
from ISARegistrationLib.Runtime.Job import Job, State
from ISARegistrationLib.Scene import Geometry, Nodes, Ownership, Transforms
from ISARegistrationLib.Scene.Result import Result

RAS = np.array([-1, -1, 1])


def addNode(kind, name=""):
    node = slicer.mrmlScene.AddNewNodeByClass(f"vtkMRML{kind}Node", name)
    if node.IsA("vtkMRMLDisplayableNode"):
        node.CreateDefaultDisplayNodes()
    return node


def addVolume(image, name="volume", kind="ScalarVolume"):
    volume = addNode(kind, name)
    Geometry.setImage(volume, image)
    return volume


def addSegmentation(reference, name="segmentation", **segments):
    """Each segment is a boolean array on the grid of `reference`. They may overlap."""
    node = addNode("Segmentation", name)
    node.SetReferenceImageGeometryParameterFromVolumeNode(reference)
    for segmentName, inside in segments.items():
        labelMap = slicer.vtkMRMLLabelMapVolumeNode()
        Geometry.setVoxels(labelMap, inside.astype(np.uint8), Geometry.getLocalGrid(reference))
        voxels = slicer.vtkSlicerSegmentationsModuleLogic.CreateOrientedImageDataFromVolumeNode(labelMap)
        voxels.UnRegister(None)
        node.AddSegmentFromBinaryLabelmapRepresentation(voxels, segmentName, (1, 0, 0), segmentName)
    node.GetSegmentation().CollapseBinaryLabelmaps(False)
    return node


def addPoints(points, name="points"):
    """From LPS points."""
    node = addNode("MarkupsFiducial", name)
    for point in points:
        node.AddControlPoint(point * RAS)
    return node


def addLinear(shift=(0, 0, 0), degrees=0, name="linear"):
    movement = vtk.vtkTransform()
    movement.Translate(shift)
    movement.RotateWXYZ(degrees, 1, 2, 3)
    node = addNode("Transform", name)
    node.SetMatrixTransformToParent(movement.GetMatrix())
    return node


def addThinPlate(volume, millimetres=2.0):
    corners = Geometry.getLocalGrid(volume).corners * RAS
    sources = np.vstack([corners, corners.mean(axis=0)])
    targets = np.vstack([corners, corners.mean(axis=0) + millimetres])
    spline = vtk.vtkThinPlateSplineTransform()
    spline.SetBasisToR()
    for assign, points in ((spline.SetSourceLandmarks, sources), (spline.SetTargetLandmarks, targets)):
        landmarks = vtk.vtkPoints()
        for point in points:
            landmarks.InsertNextPoint(point)
        assign(landmarks)
    node = addNode("Transform", "thin plate")
    node.SetAndObserveTransformToParent(spline)
    return node


def addKnownResult(template, subject, transform, directory):
    """A result that holds a given ITK transform, made without running the engine."""
    path = str(directory / "known.h5")
    sitk.WriteTransform(transform, path)
    result = Result(addNode("Transform", "known"))
    Transforms.assignTransform(result.transform, Transforms.readTransform(path))
    result.template, result.subject = template, subject
    result.volume = Nodes.addNode("vtkMRMLScalarVolumeNode", "known registered")
    images = map(Geometry.getWorldImage, (subject, template))
    Geometry.setImage(result.volume, sitk.Resample(*images, transform))
    result.setReport(Report(0.1, 0.9, folded_share=0.0, seconds=1.0, device="cpu"))
    Ownership.createResultFolder("known", [result.transform, result.volume, result.table])
    return result


def mapPoints(node, points):
    """LPS template points to subject points, by plain VTK calls."""
    return np.array([node.GetTransformFromParent().TransformDoublePoint(p * RAS) for p in points]) * RAS


def getVoxels(volume):
    return sitk.GetArrayFromImage(Geometry.getWorldImage(volume))


def computeCentroid(image, value):
    return Grid.from_image(image).to_points(np.argwhere(sitk.GetArrayFromImage(image) == value).mean(axis=0))


def getNodeIds():
    """Of all but the subject hierarchy, which Slicer renews with each scene."""
    nodes = slicer.mrmlScene.GetNodes()
    return {node.GetID() for node in nodes if not node.IsA("vtkMRMLSubjectHierarchyNode")}


def getTableRows(table):
    rows, columns = range(table.GetNumberOfRows()), range(table.GetNumberOfColumns())
    cells = [[table.GetCellText(row, column) for column in columns] for row in rows]
    return {first: rest for first, *rest in cells}


def pollUntil(job, condition):
    while not condition():
        assert job.state is State.RUNNING, job.message
        job.poll()
        time.sleep(0.01)


def assertCleanedUp(job):
    assert not isProcessAlive(job.worker.pid)
    assert not job.directory.exists()
    assert job not in Job.running


def isProcessAlive(pid):
    """Whether the process still runs after a moment. One that waits to be reaped does not."""
    for _ in range(50):
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, check=False).stdout
        if state.strip()[:1] in (b"", b"Z"):
            return False
        time.sleep(0.01)
    return True
