"""Saving `frames[frame, depth, width]` as other programs would. Some return reader settings."""

from zipfile import ZIP_DEFLATED, ZipFile

import h5py
import numpy as np
import pydicom
import scipy.io
import tifffile
from PIL import Image
from pydicom.encaps import encapsulate

SECRET = "Doe^Jane"
OPT, CIRCULAR, POLAR = (f"1.2.840.10008.5.1.4.1.1.{x}" for x in ("77.1.5.4", "14.1", "14.2"))


def dataset(**tags):
    content = pydicom.Dataset()
    content.update(tags)
    return content


def dicom(file, frames, sop=OPT, photometric="MONOCHROME2", codec=None, **tags):
    """`codec` is a transfer syntax and a function that encodes one frame."""
    spacing = dataset(PixelMeasuresSequence=[dataset(PixelSpacing=[0.006, 0.005])])
    content = dataset(
        SOPClassUID=sop,
        PatientName=SECRET,
        PatientID=SECRET,
        SharedFunctionalGroupsSequence=[spacing],
    )
    content.set_pixel_data(np.ascontiguousarray(frames), photometric, 8 * frames.itemsize)
    content.update(tags)
    if codec:
        content.file_meta.TransferSyntaxUID, encode = codec
        content.PixelData = encapsulate([bytes(encode(frame)) for frame in frames])
        content["PixelData"].VR, content["PixelData"].is_undefined_length = "OB", True
    content.save_as(file, enforce_file_format=True)


def per_frame(sequence, **tags):
    """Return the keyword for `dicom` that gives each frame its own value of each of the `tags`."""
    items = (dataset(**dict(zip(tags, x, strict=True))) for x in zip(*tags.values(), strict=True))
    return {"PerFrameFunctionalGroupsSequence": [dataset(**{sequence: [x]}) for x in items]}


def matlab73(file, frames):
    with h5py.File(file, "w", userblock_size=512) as content:
        content["scan"], content["gain"] = frames.transpose(0, 2, 1), [[1.0]]
    with file.open("r+b") as handle:
        handle.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return {"axes": "[depth,width,frame]"}


def matlab5(file, frames):
    scipy.io.savemat(file, {"scan": frames.transpose(1, 2, 0), "who": SECRET}, do_compression=True)
    return {"axes": "[depth,width,frame]"}


def hdf5(file, frames):
    with h5py.File(file, "w") as content:
        content.create_dataset("a/scan", data=frames, compression="gzip").attrs["who"] = SECRET


def binary(file, frames):
    file.write_bytes(b"12345" + frames.astype(frames.dtype.newbyteorder(">")).tobytes())
    shape = f"[-1,{frames.shape[1]},{frames.shape[2]}]"
    return {"shape": shape, "dtype": f">{frames.dtype.str[1:]}", "header_bytes": 5}


def thorlabs_archive(file, members, header="", slash="/"):
    """`members` maps a name to its array and its attributes in the header."""
    entries = "".join(
        f"<DataFile {' '.join(f'{k}={chr(34)}{v}{chr(34)}' for k, v in about.items())}>"
        f"data\\{name}.data</DataFile>"
        for name, (_, about) in members.items()
    )
    notes = f"<MetaInfo><Comment>{SECRET}</Comment></MetaInfo>"
    with ZipFile(file, "w", ZIP_DEFLATED) as archive:
        archive.writestr(
            "Header.xml", f"<Ocity><DataFiles>{entries}</DataFiles>{header}{notes}</Ocity>"
        )
        for name, (array, _) in members.items():
            archive.writestr(f"data{slash}{name}.data", array.tobytes())


def thorlabs(file, frames, slash="/"):
    count, depth, width = frames.shape
    about = {"SizeZ": depth, "SizeX": width, "RangeZ": depth * 0.006, "RangeX": width * 0.005}
    about |= {"SizeY": count} if count > 1 else {}
    thorlabs_archive(
        file, {"Intensity": (frames.transpose(0, 2, 1).astype("<f4"), about)}, "", slash
    )


def folder(suffix):
    def write(path, frames):
        path.mkdir()
        for index, frame in enumerate(frames):
            Image.fromarray(frame).save(path / f"{index}.{suffix}")

    return write


def ome(file, frames):
    sizes = {"PhysicalSizeY": 6, "PhysicalSizeX": 0.005, "PhysicalSizeXUnit": "mm"}
    tifffile.imwrite(file, frames, photometric="minisblack", metadata={"axes": "ZYX", **sizes})


WRITERS = {
    "pngs": folder("png"),
    "bmps": folder("bmp"),
    "a.ome.tif": ome,
    "a.npy": np.save,
    "a.npz": lambda file, frames: np.savez_compressed(file, scan=frames, axial_um=6, lateral_um=5),
    "v5.mat": matlab5,
    "v73.mat": matlab73,
    "a.h5": hdf5,
    "a.raw": binary,
    "a.dcm": dicom,
    "IM0001": dicom,
    "a.oct": thorlabs,
}
