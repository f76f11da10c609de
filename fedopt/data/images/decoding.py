"""Decodes an image as a viewer shows it, and refuses one of which a part would be lost."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedopt.data.io.kinds import LFS_START, damaged, not_fetched
from fedopt.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_GREY = ("1", "L", "LA")
_TIFF_PAGE_TYPE, _TIFF_BITS = 254, 258
_AS_ARRAYS = "read it with a library that can, and save the arrays with numpy.savez"


@contextlib.contextmanager
def opened(path: Path, content: bytes) -> Iterator["Image"]:
    """The image in `content`, which messages call `path`."""
    import PIL.Image

    try:
        # Given a path, Pillow scrambles an uncompressed TIFF that lies on its side.
        with PIL.Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            yield image
    except InputError:
        raise
    except PIL.Image.DecompressionBombError as error:
        raise InputError(f"{path} is too large. {error}") from error
    except (OSError, SyntaxError, ValueError) as error:
        if content.startswith(LFS_START) and path.is_file():
            raise not_fetched(path) from error
        if not isinstance(error, PIL.UnidentifiedImageError):
            raise damaged(path, error) from error
        if content.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
            raise InputError(
                f"{path} is damaged, or is a TIFF whose bands or number type are not read. "
                f"Save it with 8 bits in grey or RGB; or {_AS_ARRAYS}."
            ) from error
        raise damaged(path, "it is no image") from error


def mode_of(image: "Image") -> str:
    """`L` for grey, `RGB` for colour, and `F` for grey of more than 8 bits."""
    return "F" if image.mode[0] in "IF" else "L" if image.mode in _GREY else "RGB"


def _has_deep_channels(image: Any) -> bool:
    """Pillow's mode does not tell, as it keeps only the upper 8 bits of each."""
    if image.format == "TIFF":
        return max(image.tag_v2.get(_TIFF_BITS, (1,))) > 8
    if image.format not in ("PNG", "PPM"):
        return False
    arguments = image.tile[0][3]
    if image.format == "PNG":
        return ";16" in arguments
    return isinstance(arguments, tuple) and arguments[-1] > 255


def _pages(image: Any) -> int:
    """Of a TIFF. A thumbnail or another smaller version of the first is no page."""
    pages = 1
    for frame in range(1, image.n_frames):
        image.seek(frame)
        pages += not image.tag_v2.get(_TIFF_PAGE_TYPE, 0) & 1
    image.seek(0)
    return pages


def check_whole(path: Path, image: "Image") -> None:
    if mode_of(image) != "F" and _has_deep_channels(image):
        raise InputError(
            f"{path} has several channels of more than 8 bits, of which only the upper 8 would be "
            f"read. Save it with 8 bits, or as 16-bit grey; or {_AS_ARRAYS}."
        )
    if image.format == "TIFF" and (pages := _pages(image)) > 1:
        raise InputError(
            f"{path} has {pages:,} pages, but an example is one image. Save each page as a file; "
            f"or {_AS_ARRAYS}."
        )


def upright(image: "Image", mode: str) -> "Image":
    """As a viewer shows it: turned as the camera noted, and with white behind it."""
    import PIL.Image
    import PIL.ImageOps

    image = PIL.ImageOps.exif_transpose(image) or image
    if mode != "F" and image.has_transparency_data:
        white = PIL.Image.new("RGBA", image.size, "white")
        image = PIL.Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert(mode)
