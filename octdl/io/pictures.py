"""Read PNG, JPEG and BMP files."""

from itertools import islice
from pathlib import Path

import numpy as np

from octdl.io.colours import grey
from octdl.io.orientation import ORIENTATION_TAG, upright
from octdl.io.settings import ReaderSettings
from octdl.io.volume import Volume, check_size

_EXIF_KEYS = ("exif", "Raw profile type exif", "XML:com.adobe.xmp")


def read_picture(file: Path, settings: ReaderSettings) -> Volume:
    import imagecodecs
    from PIL import Image, ImageSequence

    # Naming the formats keeps Pillow from handing a mislabelled file to an outside program.
    with Image.open(file, formats=("PNG", "JPEG", "BMP")) as image:
        count = getattr(image, "n_frames", 1) if image.format == "PNG" else 1
        check_size((count, image.height, image.width), 2 * len(image.getbands()))
        has_poster = count > 1 and image.info.get("default_image", False)  # no part of an animation
        if image.format == "PNG" and count == 1:
            content = file.read_bytes()
            frames = imagecodecs.png_decode(content)[None]  # Pillow cuts colour to 8 bits
            # Pillow decodes a PNG once more to look for its EXIF data.
            has_exif = b"eXIf" in content or not image.info.keys().isdisjoint(_EXIF_KEYS)
        else:
            mode, has_exif = image.mode if image.mode in ("L", "I;16") else "RGB", True
            # This also skips a JPEG's preview.
            pictures = islice(ImageSequence.Iterator(image), int(has_poster), count)
            frames = np.stack([np.asarray(picture.convert(mode)) for picture in pictures])
        code = image.getexif().get(ORIENTATION_TAG) if has_exif else None
    volume = Volume(grey(frames, settings.colormap) if frames.ndim == 4 else frames)
    return upright(volume.revised(has_poster), code)
