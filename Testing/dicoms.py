"""DICOM files of kinds that ITK does not write."""

import io

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset


def create_item(**attributes):
    item = Dataset()
    for keyword, value in attributes.items():
        setattr(item, keyword, value)
    return item


def create_dataset(sop_class, voxels=None, **attributes):
    """An object of `sop_class`, with the integer frames `voxels` (k, j, i) if they are given."""
    dataset = create_item(SOPClassUID=sop_class, SOPInstanceUID=uid.generate_uid(), **attributes)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    if voxels is not None:
        dataset.NumberOfFrames, dataset.Rows, dataset.Columns = voxels.shape
        dataset.SamplesPerPixel, dataset.PhotometricInterpretation = 1, "MONOCHROME2"
        dataset.BitsAllocated = dataset.BitsStored = 8 * voxels.itemsize
        dataset.HighBit, dataset.PixelRepresentation = dataset.BitsStored - 1, int(voxels.dtype.kind == "i")
        dataset.PixelData = voxels.tobytes()
    return dataset


def write_dataset(dataset, path):
    dataset.save_as(path, enforce_file_format=True)
    return path


def encode_object(sop_class, **attributes):
    """The bytes of a file without pixel data."""
    return write_dataset(create_dataset(sop_class, **attributes), io.BytesIO()).getvalue()


def write_enhanced_ct(path, voxels, heights, slopes=None, undefined_length=False):
    """Writes axial frames at z = `heights`, with 1 mm pixels from x = 3, y = 4."""
    frames = [
        create_item(
            PlanePositionSequence=[create_item(ImagePositionPatient=[3, 4, height])],
            PixelValueTransformationSequence=[create_item(RescaleIntercept=0, RescaleSlope=slope)],
        )
        for height, slope in zip(heights, slopes or [1] * len(heights), strict=True)
    ]
    shared = create_item(
        PlaneOrientationSequence=[create_item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
        PixelMeasuresSequence=[create_item(SliceThickness=2, PixelSpacing=[1, 1])],
    )
    dataset = create_dataset(
        uid.EnhancedCTImageStorage,
        voxels.astype(np.int16),
        SeriesInstanceUID="2.25.5",
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=frames,
    )
    for element in dataset.iterall():
        if element.VR == "SQ":
            element.is_undefined_length = undefined_length
    return write_dataset(dataset, path)


def write_dose(path, gray, first_z, offsets, scaling=0.002):
    """Writes the axial dose frames `gray` (k, j, i), with 2 mm between columns and 3 mm between rows."""
    dataset = create_dataset(
        uid.RTDoseStorage,
        np.rint(gray / scaling).astype(np.uint32),
        Modality="RTDOSE",
        SeriesInstanceUID="2.25.6",
        ImagePositionPatient=[-5, 7, first_z],
        ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
        PixelSpacing=[3, 2],
        FrameIncrementPointer=0x3004_000C,
        GridFrameOffsetVector=list(offsets),
        DoseUnits="GY",
        DoseGridScaling=scaling,
    )
    return write_dataset(dataset, path)
