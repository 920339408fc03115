"""A pydicom decoder plugin, by which imagecodecs decodes the JPEG family beyond 8-bit JPEG."""

from typing import Any

import numpy as np

_COMPRESSED = "1.2.840.10008.1.2.4."
_EXTENDED_JPEG = _COMPRESSED + "51"
_CODECS = {
    _COMPRESSED + str(number): codec
    for codec, numbers in {
        "jpeg": (51, 57, 70),
        "jpegls": (80, 81),
        "jpeg2k": (90, 91, 201, 202, 203),
    }.items()
    for number in numbers
}
_END_OF_IMAGE = b"\xff\xd9"


def decoded(content: Any) -> np.ndarray:
    """Return a dataset's stored values, with colours as RGB."""
    from pydicom.pixels import get_decoder
    from pydicom.pixels.decoders.base import Decoder

    if not (syntax := content.file_meta.get("TransferSyntaxUID")):
        raise ValueError("its header does not say how its pixels are stored")
    name = syntax.name if syntax.type == "Transfer Syntax" else "a maker's own compression"
    if syntax in _CODECS and not (syntax == _EXTENDED_JPEG and content.BitsStored == 8):
        decoder = Decoder(syntax)  # not pydicom's own, which the host program may use
        decoder.add_plugin("imagecodecs", (__name__, "decode_frame"))
    else:
        try:
            decoder = get_decoder(syntax)
        except NotImplementedError:
            raise ValueError(f"its pixels are in {name}; export them uncompressed") from None
    try:
        return decoder.as_array(content)[0]
    except (RuntimeError, StopIteration) as error:
        raise ValueError(f"its pixels in {name} are damaged or cut short") from error


def is_available(uid: str) -> bool:
    return uid in _CODECS


def decode_frame(source: bytes, runner: Any) -> bytes:
    """Return a frame's samples pixel by pixel. pydicom corrects their sign and colour space."""
    import imagecodecs

    codec, samples = _CODECS[runner.transfer_syntax], runner.samples_per_pixel
    options: dict[str, Any] = {} if codec == "jpeg" else {"planar": False}
    about = getattr(imagecodecs, f"{codec}_info")(source, **options)
    if about["shape"] != (runner.rows, runner.columns, samples)[: 2 + (samples > 1)]:
        raise ValueError("the frame has another size than the header states")
    if _END_OF_IMAGE not in source[-16:]:  # libjpeg would make up the rest
        raise ValueError("the frame is cut short")
    if codec == "jpeg" and samples > 1:  # equal colour spaces leave the samples as they are
        options = {"colorspace": "RGB", "outcolorspace": "RGB"}
    if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):  # which the codec undoes
        runner.set_option("photometric_interpretation", "RGB")
    runner.set_option("planar_configuration", 0)
    frame = getattr(imagecodecs, f"{codec}_decode")(source, **options)
    return frame.astype(runner.pixel_dtype, copy=False).tobytes()
