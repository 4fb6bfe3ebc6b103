import pytest
import slicer


@pytest.fixture(scope="session")
def coreScene(tmp_path_factory):
    """The real MRML scene of the slicer-core wheel, with what the application would attach to it."""
    scene = slicer.mrmlScene = slicer.vtkMRMLScene()
    application = slicer.vtkSlicerApplicationLogic()
    application.SetMRMLScene(scene)
    logics = {
        "Colors": slicer.vtkSlicerColorLogic(),
        "Volumes": slicer.vtkSlicerVolumesLogic(),
        "Markups": slicer.vtkSlicerMarkupsLogic(),
        "Segmentations": slicer.vtkSlicerSegmentationsModuleLogic(),
        "Sequences": slicer.vtkSlicerSequencesLogic(),
    }
    for name, logic in logics.items():
        logic.SetMRMLApplicationLogic(application)
        logic.SetMRMLScene(scene)
        application.SetModuleLogic(name, logic)
    scene.SetCacheManager(slicer.vtkCacheManager())
    scene.GetCacheManager().SetRemoteCacheDirectory(str(tmp_path_factory.mktemp("cache")))
    scene.SetDataIOManager(slicer.vtkDataIOManager())
    scene.GetDataIOManager().SetCacheManager(scene.GetCacheManager())
    yield scene  # noqa: PT022 (the logics must outlive the tests)


@pytest.fixture
def scene(coreScene):
    yield coreScene
    coreScene.Clear(False)


@pytest.fixture
def redView(scene):
    view = slicer.vtkMRMLSliceCompositeNode()
    view.SetLayoutName("Red")
    return scene.AddNode(view)
