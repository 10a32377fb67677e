"""Picture files, in any common format, depth and colour mode."""

import io
from collections.abc import Iterator

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence, UnidentifiedImageError

from distkernels.errors import import_extra
from distkernels.features.pictures import check_pixels, eight_bit, plain, white_level
from distkernels.locations import Location
from distkernels.readers.opening import as_unicode, decoding, suffix_of

# Whatever its name, a file is opened as one of these alone: Pillow hands some others to outside programs.
_FORMATS = (
    "JPEG", "PNG", "BMP", "PPM", "GIF", "TIFF", "WEBP", "AVIF", "JPEG2000", "QOI", "PCX", "SUN", "SGI", "TGA",
)  # fmt: skip


def read_picture(
    file: Location, data: bytes, wanted: Iterator[bool], least_side: int
) -> Iterator[Image.Image]:
    """The picture in `data`, or each page of an animation or stack, for which `wanted` gives true."""
    formats: tuple[str, ...] = _FORMATS
    if suffix_of(file.url) in (".heic", ".heif"):
        import_extra("pillow_heif", "heif", f"Reading {file}").register_heif_opener()
        formats += ("HEIF",)
    with decoding(file, "a picture"):
        try:
            image = Image.open(io.BytesIO(data), formats=formats)
        except UnidentifiedImageError:
            raise ValueError("it is in no known picture format") from None
        size = image.size
        # A phone's JPEG holds previews and depth maps as further pages, and a TIFF may hold thumbnails.
        has_pages = image.format not in ("MPO", "HEIF") and getattr(image, "is_animated", False)
        for page in ImageSequence.Iterator(image) if has_pages else [image]:
            if sorted(page.size) == sorted(size) and next(wanted):
                check_pixels(as_unicode(file.url), page.height, page.width)
                yield _decode(page, file, least_side)


def _decode(image: Image.Image, file: Location, least_side: int) -> Image.Image:
    width, height = image.size
    for factor in (8, 4, 2):  # only an exact fraction keeps the picture's edges where they are
        if min(width, height) >= factor * least_side and width % factor == height % factor == 0:
            image.draft(None, (width // factor, height // factor))
            break
    image.load()
    sixteen_bit = image.format == "PPM" and image.mode == "I"
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode[0] in "IF":
        values = np.asarray(image)
        white = 65535 if sixteen_bit else white_level(values, as_unicode(file.url))
        return Image.fromarray(eight_bit(values, white))
    return plain(image)
