"""Turn frames upright, by the orientation code that TIFF defines and EXIF shares."""

from dataclasses import replace

from octdl.io.volume import Volume

ORIENTATION_TAG = 274


def upright(volume: Volume, code: object) -> Volume:
    """Show the frames as a viewer does. Like a viewer, it ignores a code outside 2 to 8."""
    if code not in range(2, 9):
        return volume
    pixels, sizes = volume.pixels, (volume.axial_um, volume.lateral_um)
    if code in (5, 6, 7, 8):
        pixels, sizes = pixels.swapaxes(1, 2), sizes[::-1]
    if code in (3, 4, 7, 8):
        pixels = pixels[:, ::-1]
    if code in (2, 3, 6, 7):
        pixels = pixels[:, :, ::-1]
    return replace(volume, pixels=pixels, axial_um=sizes[0], lateral_um=sizes[1]).revised()
